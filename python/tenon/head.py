"""A model's output layer and its cross entropy as one differentiable function."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import device_module
from ._native import C

REDUCTIONS = ("none", "sum", "mean")


def _compute(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    ignore_index: int,
    reduction: int,
    grad: Tensor | None,
    split: Any = None,
) -> list[Tensor]:
    """The loss; and with `grad`, the gradients of `hidden`, `weight` and any `bias`."""
    with device_module.device_of(hidden):
        results = C.fused_head(hidden, weight, bias, labels, ignore_index, reduction, grad, split)
    return [each for each in results if each is not None]


def _shapes(hidden: Tensor, weight: Tensor, bias: Any, labels: Tensor, *rest: Any) -> list[Tensor]:
    _, reduction, grad = rest
    shapes = [labels.shape if REDUCTIONS[reduction] == "none" else ()]
    if grad is not None:
        shapes += [each.shape for each in (hidden, weight, bias) if each is not None]
    return [
        hidden.new_empty(shape, dtype=hidden.dtype if place == 1 else torch.float32)
        for place, shape in enumerate(shapes)
    ]


# As an operator, it is part of what `torch.compile` captures.
_library = torch.library.Library("tenon", "DEF")
_library.define(
    "fused_head(Tensor hidden, Tensor weight, Tensor? bias, Tensor labels, int ignore_index,"
    " int reduction, Tensor? grad) -> Tensor[]"
)
_library.impl("fused_head", _compute, "PrivateUse1")
_library.impl("fused_head", _shapes, "Meta")


def _split(weight: Tensor, group: Any) -> Any:
    """The group's ranks, this one's first class, and the number of classes."""
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    operations = (dist.ReduceOp.SUM, dist.ReduceOp.MAX, dist.ReduceOp.MIN)

    def all_gather(parts: Tensor) -> None:
        rows = list(parts.chunk(size))
        dist.all_gather(rows, rows[rank].clone(), group)

    def all_reduce(values: Tensor, operation: int) -> None:
        dist.all_reduce(values, operations[operation], group)

    def broadcast(values: Tensor, root: int) -> None:
        dist.broadcast(values, group=group, group_src=root)

    ranks = C.Ranks(rank, size, all_reduce, all_gather, broadcast)
    classes = torch.full((size,), len(weight), device="cpu")
    all_gather(classes)
    return ranks, int(classes[:rank].sum()), int(classes.sum())


def _run(operands: Any, settings: Any, grad: Tensor | None) -> list[Any]:
    *numbers, split = settings
    if split is None:
        results = torch.ops.tenon.fused_head(*operands, *numbers, grad)
    else:
        results = _compute(*operands, *numbers, grad, split)  # type: ignore[call-arg]
    return [*results, None][:4]


class _FusedHead(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        settings: tuple[int, int, Any],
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


@torch._disable_dynamo
def _apply_in_group(*given: Any) -> Any:
    *operands, (*numbers, group), learns = given
    apply: Any = _FusedHead.apply
    return apply(*operands, (*numbers, _split(operands[1], group)), learns)


def fused_head(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    group: "dist.ProcessGroup | None" = None,
) -> Tensor:
    """The cross entropy of `linear(hidden, weight, bias)`, whose logits never exist all together.

    `hidden` is [..., H], `weight` [V, H] and `labels` [...]. The loss is float32, and the mean over
    no tokens is 0.

    With a `group`, its ranks hold the classes in turn, any number each, and have the same `hidden`
    and `labels`. Each gets the whole loss, and the whole gradient for `hidden`.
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
    apply: Any = _FusedHead.apply if group is None else _apply_in_group
    loss: Tensor = apply(hidden, weight, bias, labels, (*settings, group), learns)
    return loss
