"""A model's output layer and its cross entropy as one differentiable function."""

from typing import Any

import torch
from torch import Tensor

from . import device_module
from ._native import C

REDUCTIONS = ("none", "sum", "mean")


def _run(operands: list[Tensor | None], settings: tuple[int, int], grad: Tensor | None) -> Any:
    assert operands[0] is not None
    with device_module.device_of(operands[0]):
        return C.fused_head(*operands, *settings, grad)


class _FusedHead(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        settings: tuple[int, int],
        learns: bool,
    ) -> Tensor:
        operands = [hidden, weight, bias, labels]
        ctx.settings = settings
        # One pass gives the gradients too, unless they need what only the backward pass is told:
        # each token's factor, or the loss scale that keeps float16 from vanishing.
        is_scalar = REDUCTIONS[settings[1]] != "none"
        ctx.has_gradients = (
            learns and is_scalar and torch.float16 not in (hidden.dtype, weight.dtype)
        )
        one = hidden.new_ones((), dtype=torch.float32) if ctx.has_gradients else None
        results: list[Tensor] = _run(operands, settings, one)
        loss, *gradients = results
        ctx.save_for_backward(*(gradients if ctx.has_gradients else operands))
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.has_gradients:
            gradients = [each if each is None else each * grad for each in ctx.saved_tensors]
        else:
            gradients = _run(list(ctx.saved_tensors), ctx.settings, grad.contiguous())[1:]
        return *gradients, None, None, None


def fused_head(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """The cross entropy of `linear(hidden, weight, bias)`, whose logits never exist all together.

    `hidden` is [..., H], `weight` [V, H] and `labels` [...]. The loss is float32, and the mean over
    no tokens is 0.
    """
    if reduction not in REDUCTIONS:
        raise ValueError(f"{reduction} is not a valid value for reduction")
    if hidden.device.type != "tenon":
        raise ValueError(f"fused_head runs on Tenon, and hidden is on {hidden.device}")
    if torch.is_autocast_enabled("tenon"):
        hidden, weight = (each.to(torch.get_autocast_dtype("tenon")) for each in (hidden, weight))
    learns = torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in (hidden, weight, bias)
    )
    settings = ignore_index, REDUCTIONS.index(reduction)
    loss: Tensor = _FusedHead.apply(hidden, weight, bias, labels, settings, learns)  # type: ignore[no-untyped-call]
    return loss
