"""The backend of `torch.compile`: each traced graph is captured, fused and replayed.

PyTorch's tracer takes seconds to import, so what needs it is imported late.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import wrapt

Call = Callable[..., Any]


def backend(module: torch.fx.GraphModule, inputs: Sequence[Any], **_: Any) -> Call:
    """Inductor's modes and options are taken, and have no effect."""
    from .tracing import compiled

    return compiled(module, inputs)


def _instead_of_inductor(inductor: Call, _: Any, args: Any, kwargs: Any) -> Any:
    """Inductor has no code for Tenon's devices, and it is what programs and libraries ask for."""
    from .nodes import devices_in

    module, inputs = args
    return backend(module, inputs) if devices_in(module) else inductor(*args, **kwargs)


def _join_dynamo(dynamo: Any) -> None:
    from . import optimizers

    dynamo.register_backend(backend, "tenon")
    optimizers.register()


def register() -> None:
    wrapt.wrap_function_wrapper(
        torch._TorchCompileInductorWrapper, "__call__", _instead_of_inductor
    )
    wrapt.register_post_import_hook(_join_dynamo, "torch._dynamo")
