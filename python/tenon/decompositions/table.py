"""How a decomposition is registered, and what several of them need."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._native import C

Function = TypeVar("Function", bound=Callable[..., Any])

aten: Any = torch.ops.aten


def decomposes(*overloads: Any, apart: bool = False) -> Callable[[Function], Function]:
    """The function serves the `out=` and in-place forms too. It may give NotImplemented.

    With `apart`, an `out` that overlaps an input is refused.
    """

    def register(function: Function) -> Function:
        for overload in overloads:
            name, form = overload.overloadpacket.__name__, overload._schema.overload_name
            C.decompose(name, form, function, apart)
        return function

    return register


def require(condition: object, message: str, error: type[Exception] = RuntimeError) -> None:
    if not condition:
        raise error(message)


def count_to(end: int, like: Tensor) -> Tensor:
    return torch.arange(end, device=like.device)


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def gradients(function: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor) -> Any:
    """A backward kernel from its forward one, by turning autograd on again inside the kernel."""
    key = torch._C.DispatchKey
    with (
        torch.inference_mode(False),
        torch._C._SetExcludeDispatchKeyGuard(key.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(key.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        leaves = [each.detach().requires_grad_() for each in inputs]
        return torch.autograd.grad(function(*leaves), leaves, grad, materialize_grads=True)
