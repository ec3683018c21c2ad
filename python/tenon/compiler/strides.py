"""A kernel's result may not have the strides that tracing supposed."""

from typing import Any

import torch
from torch.fx import Graph, Node

from .nodes import STRIDED, base_of, is_on_tenon, is_strided, value_of

aten = torch.ops.aten
# What these give, or whether they work, depends on the strides of their first operand.
NAMING = (*STRIDED, aten.view.dtype, aten.view_as_complex.default)


def _copied(model: torch.Tensor, values: torch.Tensor, *_: Any) -> torch.Tensor:
    return torch.empty_like(model).copy_(values)


def allow_other_strides(graph: Graph) -> None:
    keeps_strides = is_strided(graph)
    for node in graph.nodes:
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
        elif node.target is aten.copy.default and not keeps_strides:
            node.target = _copied  # ATen's clones the whole storage, for the sake of its strides


def _dense_order(traced: torch.Tensor) -> tuple[int, ...] | None:
    """Its axes from the outermost in memory, if it has neither gaps nor repeats."""
    numbers: list[Any] = [*traced.shape, *traced.stride()]
    hints = [each.node.hint if isinstance(each, torch.SymInt) else each for each in numbers]
    if None in hints:
        return None
    sizes, strides = hints[: traced.dim()], hints[traced.dim() :]
    order = tuple(sorted(range(traced.dim()), key=lambda axis: -strides[axis]))
    step = 1
    for axis in reversed(order):
        if sizes[axis] != 1 and strides[axis] != step:
            return None
        step *= sizes[axis]
    return order


def _laid_out(tensor: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    if tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(
        tensor.shape, order, dtype=tensor.dtype, device=tensor.device
    ).copy_(tensor)


def restore_strides(graph: Graph, visible: int) -> None:
    """Where strides are named, or where the program sees them, they must be the traced ones."""
    results: Any = graph.output_node().args[0]
    seen = [base_of(each) for each in results[:visible] if isinstance(each, Node)]
    named = [base_of(node.all_input_nodes[0]) for node in graph.nodes if node.target in NAMING]
    for node in dict.fromkeys([*named, *(each for each in seen if each.op != "placeholder")]):
        traced = value_of(node)
        if not isinstance(traced, torch.Tensor) or not is_on_tenon(node):
            continue
        if traced.dim() < 2 or (order := _dense_order(traced)) is None:
            continue
        users = list(node.users)
        with graph.inserting_before(min(users)):
            restored = graph.call_function(_laid_out, (node, order))
        restored.meta.update(node.meta)
        for user in users:
            user.replace_input_with(node, restored)
