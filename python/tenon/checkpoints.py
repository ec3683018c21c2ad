"""Checksummed checkpoints of a `state_dict`, which are safetensors files.

A tensor is stored under its keys, joined by dots. Everything else is JSON in the metadata.
"""

import collections
import json
import numbers
import os
from collections.abc import Mapping
from typing import Any

import torch

from ._native import C

Path = str | os.PathLike[str]
PendingSave = C.PendingSave
STRUCTURE = "torch_tenon.structure"
FORMAT = 1


def _describe(value: object, keys: tuple[str, ...], tensors: dict[str, torch.Tensor]) -> object:
    """`value` as JSON. Its tensors go to `tensors`, on the host or the current device."""
    name = ".".join(keys)
    if isinstance(value, torch.Tensor):
        if value.dtype == torch.complex128 or value.dim() > 8 or value.layout != torch.strided:
            raise TypeError(f"cannot save '{name}', which is sparse, complex128 or of over 8 axes")
        if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(
                f"cannot save '{name}', which is a {type(value).__name__}: give a plain tensor, as"
                " from full_tensor(), or use torch.distributed.checkpoint"
            )
        while name in tensors:
            name += "_"
        plain = value.detach().resolve_conj().resolve_neg()
        tensors[name] = plain if plain.is_cpu else plain.to("tenon")
        return {"tensor": name, "on_host": value.is_cpu}
    if isinstance(value, Mapping):
        items = [
            [_describe(key, keys, tensors), _describe(each, (*keys, str(key)), tensors)]
            for key, each in value.items()
        ]
        if isinstance(value, collections.Counter):
            return {"counter": items}
        # A module's `state_dict` keeps its layers' versions there.
        return {"dict": items, "versions": getattr(value, "_metadata", None)}
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: [_describe(each, (*keys, str(i)), tensors) for i, each in enumerate(value)]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, numbers.Real):  # such as NumPy's
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise TypeError(
        f"cannot save '{name}', which is a {type(value).__name__}: a state holds tensors, numbers,"
        " strings, None, lists, tuples and dicts"
    )


def _rebuild(described: Any, checkpoint: Any) -> Any:
    match described:
        case {"tensor": name, "on_host": on_host}:
            (tensor,) = checkpoint.load([name]).values()
            return tensor.cpu() if on_host else tensor
        case {"dict": items, "versions": versions}:
            pairs = [(_rebuild(key, checkpoint), _rebuild(each, checkpoint)) for key, each in items]
            if versions is None:
                return dict(pairs)
            state: Any = collections.OrderedDict(pairs)
            state._metadata = versions
            return state
        case {"counter": items}:
            return collections.Counter(_rebuild({"dict": items, "versions": None}, checkpoint))
        case {"list": items}:
            return [_rebuild(each, checkpoint) for each in items]
        case {"tuple": items}:
            return tuple(_rebuild(each, checkpoint) for each in items)
    return described


def _flatten(state: Mapping[Any, Any]) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    if not isinstance(state, Mapping):
        raise TypeError(f"the state comes first, and must be a dict, not {type(state).__name__}")
    tensors: dict[str, torch.Tensor] = {}
    structure = {"format": FORMAT, "state": _describe(state, (), tensors)}
    return tensors, {STRUCTURE: json.dumps(structure)}


def save(state: Mapping[Any, Any], path: Path) -> None:
    """Returns when the state is on the disk. `path` always holds a whole one, old or new."""
    C.save(os.fspath(path), *_flatten(state))


def save_in_background(state: Mapping[Any, Any], path: Path) -> Any:
    """Takes a snapshot on the device, and gives a `PendingSave`. Exit waits for it."""
    return C.save_in_background(os.fspath(path), *_flatten(state))


def load(path: Path) -> dict[Any, Any]:
    """A saved state, or the tensors of any safetensors file or model's folder, on the device."""
    os.stat(path)
    checkpoint = C.Checkpoint(os.fspath(path))
    if STRUCTURE not in (metadata := checkpoint.metadata()):
        return dict(checkpoint.load(checkpoint.names()))
    structure = json.loads(metadata[STRUCTURE])
    if structure["format"] != FORMAT:
        raise ValueError(f"{path} has state format {structure['format']}, from a later Tenon")
    state: dict[Any, Any] = _rebuild(structure["state"], checkpoint)
    return state


class CheckpointFolder:
    """The last `keep` checkpoints of one training run, by step."""

    def __init__(self, path: Path, keep: int = 3) -> None:
        self._folder = C.CheckpointFolder(os.fspath(path), keep)

    def save_in_background(self, state: Mapping[Any, Any], step: int) -> Any:
        return self._folder.save_in_background(step, *_flatten(state))

    def steps(self) -> list[int]:
        return list(self._folder.steps())

    def newest(self) -> int | None:
        """The highest step that is not damaged, or None if there are no steps."""
        step: int | None = self._folder.newest()
        return step

    def load(self, step: int) -> dict[Any, Any]:
        return load(self._folder.path(step))
