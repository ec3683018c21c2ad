"""DLPack, on the devices that have real pointers."""

from typing import Any

import torch
import wrapt

from . import device_module
from ._native import C


def from_dlpack(foreign: Any) -> torch.Tensor:
    """A tensor on the current device over another library's memory, which is not copied."""
    current = torch.device("tenon", device_module.current_device())
    if isinstance(foreign, torch.Tensor) and foreign.device == current:
        return foreign.detach()
    theirs, ours = tuple(map(int, foreign.__dlpack_device__())), C.dlpack_device()
    if theirs != ours:
        raise BufferError(f"the memory is on DLPack's device {theirs}, and Tenon's is {ours}")
    shared = torch.from_dlpack(foreign)
    if shared.is_cuda:
        torch.cuda.current_stream(shared.device).synchronize()
    adopted: torch.Tensor = C.adopt(shared)
    return adopted


def _dlpack_device(original: Any, tensor: torch.Tensor, args: Any, kwargs: Any) -> Any:
    if tensor is None or tensor.device.type != "tenon":
        return original(*args, **kwargs)
    with device_module.device_of(tensor):
        return C.dlpack_device()


def _dlpack(original: Any, tensor: torch.Tensor, args: Any, kwargs: Any) -> Any:
    if tensor is None or tensor.device.type != "tenon":
        return original(*args, **kwargs)
    with device_module.device_of(tensor):
        if (wanted := kwargs.get("dl_device")) is not None and wanted != C.dlpack_device():
            raise BufferError(f"the tensor is not on DLPack's device {wanted}; move it first")
        shared = tensor.clone() if kwargs.get("copy") else tensor
        capsule = original.__func__(shared, max_version=kwargs.get("max_version"))
        C.make_real(capsule, shared)
    return capsule


def register() -> None:
    wrapt.wrap_function_wrapper(torch.Tensor, "__dlpack_device__", _dlpack_device)
    wrapt.wrap_function_wrapper(torch.Tensor, "__dlpack__", _dlpack)
