"""The device's part of a traced graph, which gets a replay for each layout of its inputs."""

import collections
import dataclasses
import logging
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from .._native import C
from ..profiling import IS_PROFILED
from .nodes import is_strided
from .origins import WithOrigins

log = logging.getLogger("tenon")

MOST_GRAPHS = 64
# A graph that so many calls have passed over makes room for another.
STALE_AFTER = 1024

counts: dict[int, collections.Counter[str]] = collections.defaultdict(collections.Counter)
_alive: "weakref.WeakValueDictionary[int, Captured]" = weakref.WeakValueDictionary()


@dataclasses.dataclass
class GraphRecord:
    function: str
    cause: str  # how its inputs differ from those of the call before
    eager_because: str = ""  # empty if it is replayed
    commands: int = 0  # kernels, copies and host steps
    calls: int = 0


@dataclasses.dataclass
class _Entry:
    record: GraphRecord
    inputs: list[str]
    replay: Any = None
    # The outputs, with None for each tensor; no list if all are tensors.
    others: list[Any] | None = None
    places: Sequence[int] = ()
    last_call: int = 0


def graphs() -> list[GraphRecord]:
    """The graphs that `torch.compile` holds now, and the calls that it runs eagerly."""
    entries = (entry for each in list(_alive.values()) for entry in each.entries())
    return [dataclasses.replace(entry.record) for entry in entries]


def _described(value: Any) -> str:
    if not isinstance(value, Tensor):
        return repr(value)
    strides = "" if value.is_contiguous() else f" with strides {list(value.stride())}"
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}{strides}"


def _difference(now: list[str], before: _Entry | None) -> str:
    if before is None:
        return "the first call"
    changes = [
        f"input {place} is {new}, and was {old}"
        for place, (new, old) in enumerate(zip(now, before.inputs, strict=True))
        if new != old
    ]
    return "; ".join(changes[:3]) or "the stream, the precision, or which inputs overlap"


class Captured:
    def __init__(self, name: str, module: GraphModule, device: int, obstacle: str = "") -> None:
        self._name, self._function, self._device = name, module.forward, device
        self._module = module
        self._is_strided = is_strided(module.graph)
        self._lock = threading.RLock()
        self._entries: dict[Any, _Entry] = {}
        self._last: _Entry | None = None
        self._calls = 0
        self._all_tensors: bool | None = None
        self._obstacle = obstacle
        self._unkept: _Entry | None = None  # stands for the calls that get no entry
        _alive[id(self)] = self

    def entries(self) -> list[_Entry]:
        return [*self._entries.values(), *([self._unkept] if self._unkept else [])]

    def __call__(self, *given: Any) -> Any:
        if C.is_capturing(self._device):
            return self._function(*self._on_device(given))
        if self._obstacle:
            return self._run_eagerly(self._without_entry(self._obstacle), given)
        if self._all_tensors is None:
            self._all_tensors = all(isinstance(each, Tensor) for each in given)
        tensors = given if self._all_tensors else [x for x in given if isinstance(x, Tensor)]
        numbers = "" if self._all_tensors else repr([x for x in given if not isinstance(x, Tensor)])
        inputs = C.Inputs(self._device, tensors, self._is_strided)
        with self._lock:
            self._calls += 1
            key = inputs.signature, numbers
            entry = self._entries.get(key) or self._add(key, inputs, given)
            if self._last is not entry and self._last and self._last.replay:
                self._last.replay.rest()
            self._last, entry.last_call = entry, self._calls
        if entry.replay is None:
            return self._run_eagerly(entry, given)
        entry.record.calls += 1
        results = entry.replay(inputs)
        if entry.others is None:
            return results
        outputs = entry.others.copy()
        for place, result in zip(entry.places, results, strict=True):
            outputs[place] = result
        return outputs

    def _on_device(self, given: Sequence[Any]) -> list[Any]:
        """In another's capture, a number from the host is frozen as it would be eagerly."""
        device = torch.device("tenon", self._device)
        return [
            torch.full((), each.item(), dtype=each.dtype, device=device)
            if isinstance(each, Tensor) and each.is_cpu and each.dim() == 0
            else each
            for each in given
        ]

    def _run_eagerly(self, entry: _Entry, given: Sequence[Any]) -> Any:
        with torch.accelerator.device_index(self._device):
            results = self._function(*(given if self._obstacle else self._on_device(given)))
        # Only now is it known that the program is not simply wrong.
        if entry.record.calls == 0:
            log.warning("%s runs without a graph: %s", self._name, entry.record.eager_because)
        entry.record.calls += 1
        counts[self._device]["eager_runs"] += 1
        return results

    def _without_entry(self, reason: str) -> _Entry:
        self._unkept = self._unkept or _Entry(GraphRecord(self._name, "any call"), [])
        self._unkept.record.eager_because = reason
        return self._unkept

    def _add(self, key: Any, inputs: Any, given: Sequence[Any]) -> _Entry:
        if len(self._entries) == MOST_GRAPHS:
            oldest = min(self._entries, key=lambda each: self._entries[each].last_call)
            if self._calls - self._entries[oldest].last_call < STALE_AFTER:
                return self._without_entry(
                    f"it has {MOST_GRAPHS} for other shapes; pad its inputs with tenon.Buckets"
                )
            del self._entries[oldest]
            counts[self._device]["graph_evictions"] += 1
        described = [_described(each) for each in given]
        before = None if self._last is self._unkept else self._last
        entry = _Entry(GraphRecord(self._name, _difference(described, before)), described)
        try:
            entry.replay = C.Replay(inputs, lambda tensors: self._trace(entry, tensors, given))
        except torch.OutOfMemoryError as error:
            return self._without_entry(str(error).partition("\n")[0])
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            entry.record.eager_because = str(error).partition("\n")[0]
        else:
            entry.record.commands = entry.replay.command_count
            counts[self._device]["graph_captures"] += 1
            log.info("a new graph for %s: %s", self._name, entry.record.cause)
        self._entries[key] = entry
        return entry

    def _trace(self, entry: _Entry, tensors: list[Tensor], given: Sequence[Any]) -> list[Tensor]:
        placeholders = iter(tensors)
        run = WithOrigins(self._module).run if IS_PROFILED else self._function
        outputs = run(*(next(placeholders) if isinstance(x, Tensor) else x for x in given))
        entry.places = [place for place, each in enumerate(outputs) if isinstance(each, Tensor)]
        if len(entry.places) < len(outputs):
            entry.others = [None if isinstance(each, Tensor) else each for each in outputs]
        return [outputs[place] for place in entry.places]
