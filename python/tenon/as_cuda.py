"""Makes a program that was written for `cuda` use Tenon."""

import functools
import multiprocessing.spawn
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed.device_mesh
import wrapt
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from . import device_module

Call = Callable[..., Any]

# These find Tenon by themselves, and would reach for CUDA's internals if they were told of it.
LIBRARIES = {"torch", "transformers", "accelerate", "peft", "tenon"}
CUDA = re.compile(r"cuda(:\d+)?")


def _renamed(value: Any) -> Any:
    if isinstance(value, str) and CUDA.fullmatch(value):
        return value.replace("cuda", "tenon")
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("tenon", value.index)
    return value


def _with_renamed(function: Call, _: Any, args: Any, kwargs: Any) -> Any:
    return function(*map(_renamed, args), **{key: _renamed(each) for key, each in kwargs.items()})


def _to_tenon(
    tensor: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any
) -> torch.Tensor:
    index = device_module._index(_renamed(device))
    moved: torch.Tensor = tensor.to(f"tenon:{index}", non_blocking=non_blocking, **options)
    return moved


class _Renaming(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _with_renamed(
            _to_tenon if func is torch._C.TensorBase.cuda else func, None, args, kwargs or {}
        )


def _is_program(depth: int) -> bool:
    """Whether the code that many calls up is the program's own."""
    return sys._getframe(depth + 1).f_globals.get("__name__", "").split(".")[0] not in LIBRARIES


def _forwarding(theirs: Call, ours: Call) -> Call:
    @functools.wraps(theirs)
    def forward(*args: Any, **kwargs: Any) -> Any:
        if _is_program(1):
            return _with_renamed(ours, None, args, kwargs)
        return theirs(*args, **kwargs)

    return forward


class _ClassOnTenon(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A class of `torch.cuda`, of which the program gets Tenon's."""

    def __init__(self, theirs: type, ours: Call) -> None:
        super().__init__(theirs)
        self._self_ours = ours

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _is_program(1):
            return _with_renamed(self._self_ours, None, args, kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __instancecheck__(self, value: object) -> bool:
        """Tenon's streams and events are PyTorch's general ones."""
        bases = {"Stream": torch.Stream, "Event": torch.Event}
        return isinstance(value, bases.get(self.__wrapped__.__name__, self.__wrapped__))


def _replace(module: Any, ours: Any) -> None:
    for name in dir(ours):
        theirs, replacement = getattr(module, name, None), getattr(ours, name)
        if name.startswith("_") or not callable(theirs) or theirs is replacement:
            continue
        if name in getattr(module, "__all__", ()):
            wrap = _ClassOnTenon if isinstance(theirs, type) else _forwarding
            setattr(module, name, wrap(theirs, replacement))


def _is_cuda(tensor: torch.Tensor) -> bool:
    return tensor.device.type == ("tenon" if _is_program(1) else "cuda")


def _run_renaming(run: Call, _: Any, args: Any, kwargs: Any) -> Any:
    with _Renaming():
        return run(*args, **kwargs)


def _with_default_device(function: Call, _: Any, args: Any, kwargs: Any) -> Any:
    """For those whose first argument is a device type, and CUDA's if it is left out."""
    is_given = args or kwargs.keys() & {"device", "device_type"}
    return _with_renamed(function, None, args if is_given else ["tenon"], kwargs)


def _with_gloo(function: Call, _: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(
        str, lambda text: "gloo" if re.search(r"(^|:)nccl\b", text) else text, (args, kwargs)
    )
    return _with_renamed(function, None, args, kwargs)


def _with_renamed_lists(function: Call, _: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only((str, torch.device), _renamed, (args, kwargs))
    return function(*args, **kwargs)


def _on_one_device(_: Call, parallel: Any, args: Any, kwargs: Any) -> Any:
    """`DataParallel` splits batches with CUDA's internals, so its first device does all."""
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: x.to(parallel.src_device_obj), (args, kwargs)
    )
    return parallel.module(*args, **kwargs)


class _Installing:
    def __reduce__(self) -> Any:
        return install, ()


def _with_installing(prepare: Call, _: Any, args: Any, kwargs: Any) -> Any:
    """A spawned child unpickles this before it runs the script."""
    return prepare(*args, **kwargs) | {"tenon": _Installing()}


def install() -> None:
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random):
        _replace(module, device_module)
    _replace(torch.cuda.amp, device_module.amp)
    _replace(torch.cuda.nvtx, device_module.nvtx)
    torch.cuda.default_generators = device_module.default_generators  # type: ignore[assignment]
    for owner, name, wrapper in (
        (torch.autocast, "__init__", _with_renamed),
        (torch.amp.GradScaler, "__init__", _with_default_device),
        (torch.amp, "custom_fwd", _with_renamed),
        (torch.amp, "custom_bwd", _with_renamed),
        (torch, "is_autocast_enabled", _with_default_device),
        (torch, "get_autocast_dtype", _with_renamed),
        (torch, "load", _with_renamed),
        (torch, "set_default_device", _with_renamed),
        (torch.distributed, "init_process_group", _with_gloo),
        (torch.distributed, "new_group", _with_gloo),
        (torch.distributed.device_mesh, "init_device_mesh", _with_renamed),
        (torch.distributed.device_mesh.DeviceMesh, "__init__", _with_renamed),
        (torch.nn.parallel.DistributedDataParallel, "__init__", _with_renamed_lists),
        (torch.nn.DataParallel, "forward", _on_one_device),
        (torch.autograd, "_engine_run_backward", _run_renaming),
        (threading.Thread, "_bootstrap_inner", _run_renaming),
        (multiprocessing.spawn, "get_preparation_data", _with_installing),
    ):
        wrapt.wrap_function_wrapper(owner, name, wrapper)
    distributed = torch.distributed
    distributed.is_nccl_available = _forwarding(distributed.is_nccl_available, lambda: True)
    torch.get_autocast_gpu_dtype = functools.partial(torch.get_autocast_dtype, "tenon")
    generator = torch.Generator
    torch.Generator = _ClassOnTenon(generator, generator)  # type: ignore[misc, assignment]
    torch.Tensor.is_cuda = property(_is_cuda)  # type: ignore[assignment]
    # A checkpoint that a GPU wrote names it.
    torch.serialization.register_package(
        15,
        lambda storage: None,
        lambda storage, place: (
            torch.serialization.default_restore_location(storage, _renamed(place))
            if CUDA.fullmatch(place)
            else None
        ),
    )
    _Renaming().__enter__()  # type: ignore[no-untyped-call]
