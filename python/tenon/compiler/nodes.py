"""What the passes ask of a traced graph's nodes."""

import operator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves


def value_of(node: Node) -> Any:
    """A fake tensor, a symbolic number, or a list of those."""
    return node.meta.get("val", node.meta.get("example_value"))


def tensors_of(node: Node) -> list[torch.Tensor]:
    return [each for each in tree_leaves(value_of(node)) if isinstance(each, torch.Tensor)]


def is_on_tenon(node: Node) -> bool:
    return any(each.device.type == "tenon" for each in tensors_of(node))


def devices_in(module: GraphModule) -> set[int]:
    """The numbers of the Tenon devices that it uses."""
    tensors = (each for node in module.graph.nodes for each in tensors_of(node))
    return {each.device.index for each in tensors if each.device.type == "tenon"}


STRIDED = (torch.ops.aten.as_strided.default, torch.ops.aten.as_strided_scatter.default)


def is_strided(graph: Graph) -> bool:
    """Whether it names strides and offsets, with which it can reach all of a storage."""
    return any(node.target in STRIDED for node in graph.nodes)


def aliases(node: Node) -> list[Node]:
    """The node, and all views of it that the graph takes."""
    found = [node]
    for each in found:
        for user in each.users:
            is_view = user.target is operator.getitem or getattr(user.target, "is_view", False)
            if is_view and user.args[0] is each:
                found.append(user)
    return found


def base_of(node: Node) -> Node:
    """The tensor of which the node is a view, or else the node."""
    maker = node.all_input_nodes[0] if node.target is operator.getitem else node
    return base_of(maker.all_input_nodes[0]) if getattr(maker.target, "is_view", False) else node
