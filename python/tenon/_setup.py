"""What `import tenon` does to PyTorch."""

import atexit
import sys

import torch
import wrapt

from . import (
    compiler,
    decompositions,
    device_module,
    distributed,
    huggingface,
    profiling,
    sharing,
    vendors,
)
from ._native import C


def _finish() -> None:
    """Other libraries' threads and memory go at exit, so the devices must be idle by then."""
    if C.is_in_bad_fork() or not device_module.is_initialized():
        return
    C.end_collectives()
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        return
    for index in range(device_module.device_count()):
        try:
            if C.is_open(index):
                device_module.synchronize(index)
                C.settle_autograd(index)
        except (RuntimeError, IndexError) as error:
            with device_module.device(index):
                C.fail_exit(f"the program ended without hearing of this: {error}")


def register() -> None:
    torch._register_device_module("tenon", device_module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    wrapt.wrap_function_wrapper(
        torch.optim.Optimizer,
        "_accelerator_graph_capture_health_check",
        device_module.check_capturable,
    )
    profiling.register()
    decompositions.register()
    sharing.register()
    compiler.register()
    distributed.register()
    huggingface.register()
    atexit.register(_finish)
    vendors.load_entry_points()
