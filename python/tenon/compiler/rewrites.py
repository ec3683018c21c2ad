"""Changes to a graph of ATen operators that keep its results and save work on the device."""

from typing import Any

import torch
from torch._higher_order_ops.auto_functionalize import (
    auto_functionalized_v2,
    auto_functionalized_v2_dense,
)
from torch.fx import Graph, GraphModule, Node

from .._native import C
from .nodes import aliases, is_on_tenon
from .strides import allow_other_strides, restore_strides

aten = torch.ops.aten

# Tracing turns each write to a part of an input into a new tensor, and a copy back at the end.
IN_PLACE = {
    aten.index_add.default: aten.index_add_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_put.default: aten.index_put_.default,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter_add.default: aten.scatter_add_.default,
}
PARTS = {
    aten.select_scatter.default: aten.select.int,
    aten.slice_scatter.default: aten.slice.Tensor,
}


def _may_overwrite(write: Node, copy: Node) -> bool:
    """Whether nothing reads the old values of its first operand afterwards, or keeps the new."""
    base = write.all_input_nodes[0]
    old = aliases(base)
    return (
        all(user < write or user in (write, copy) for each in old for user in each.users)
        and not any(each in old for each in write.all_input_nodes[1:])
        and base not in write.args[1:]
        and not any(user.op == "output" for each in aliases(write) for user in each.users)
    )


def _write_in_place(graph: Graph) -> None:
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        base, value = copy.args[:2]
        writes = []
        while value.target in IN_PLACE or value.target in PARTS:
            writes.append(value)
            value = value.args[0]
        if not writes or value is not base or not is_on_tenon(base):
            continue
        if not all(_may_overwrite(write, copy) for write in writes):
            continue
        for write in reversed(writes):
            if write.target in IN_PLACE:
                write.target = IN_PLACE[write.target]
                continue
            whole, source, *where = write.args
            with graph.inserting_before(write):
                part = graph.call_function(PARTS[write.target], (whole, *where), write.kwargs)
                graph.call_function(aten.copy_.default, (part, source))
            write.replace_all_uses_with(whole)
            graph.erase_node(write)
        copy.replace_all_uses_with(base)
        graph.erase_node(copy)


def _copies_back(write: Node, olds: Any, first: int) -> list[Node]:
    """The copies of its results, from `first` on, to `olds`; none unless it may overwrite all."""
    results: Any = write.users
    copies = [
        user
        for new in results
        for user in new.users
        if user.target is aten.copy_.default and user.args[:2] == (olds[new.args[1] - first], new)
    ]
    is_safe = (
        len(copies) == len(olds)
        and all(copy.args[0].users.keys() == {write, copy} for copy in copies)
        and not any(user.op == "output" for each in aliases(write) for user in each.users)
    )
    return copies if is_safe else []


def _write_lists_in_place(graph: Graph) -> None:
    """For an optimizer's counts of steps, and for operators that write their arguments."""
    for write in list(graph.nodes):
        if write.target is aten._foreach_add.Scalar:
            if not (copies := _copies_back(write, write.args[0], 0)):
                continue
            write.target = aten._foreach_add_.Scalar
        elif write.target is auto_functionalized_v2:
            first = max(len(write.args[0]._schema.returns), 1)
            write.target = auto_functionalized_v2_dense
            if not (copies := _copies_back(write, write.kwargs["_all_bases"], first)):
                continue
            write.update_kwarg("_only_clone_these_bases", ())
        else:
            continue
        for copy in copies:
            old, new = copy.all_input_nodes
            for node in (copy, new):
                node.replace_all_uses_with(old)
                graph.erase_node(node)


def _drawn_and_noted(function: Any, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, Any]:
    return C.random_state(), function(*args, **kwargs)


def _drawn_again(state: torch.Tensor, function: Any, *args: Any, **kwargs: Any) -> Any:
    return C.with_random_state(state, lambda: function(*args, **kwargs))


DRAWS: dict[str, Any] = {
    "run_and_save_rng_state": _drawn_and_noted,
    "run_with_rng_state": _drawn_again,
}


def _keep_random_state_on_device(graph: Graph) -> None:
    """`torch.utils.checkpoint` draws again in the backward pass, by a means that is CUDA's."""
    for node in graph.nodes:
        name = getattr(node.target, "__name__", "")
        if name not in DRAWS or not any(map(is_on_tenon, [node, *node.users])):
            continue
        node.target = DRAWS[name]
        if node.target is _drawn_and_noted:
            (drawn,) = (user for user in node.users if user.args[1] == 1)
            for each in [node, *node.users]:
                each.meta["val"] = drawn.meta["val"]


def rewrite(module: GraphModule, visible: int) -> None:
    """The program sees the first `visible` outputs."""
    allow_other_strides(module.graph)
    _write_in_place(module.graph)
    _write_lists_in_place(module.graph)
    _keep_random_state_on_device(module.graph)
    restore_strides(module.graph, visible)
    module.recompile()
