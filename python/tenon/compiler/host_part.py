"""Parting a graph into what the host computes at each call, and what the device replays.

The host's results, such as a learning rate or a count of steps, reach the device's part as tensors.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from .._native import C
from .nodes import aliases, devices_in, is_on_tenon, tensors_of, value_of

aten = torch.ops.aten

# Their operators do nothing but queue work, or else fail in a capture.
PLAIN_NAMESPACES = {"aten", "prims", "tenon"}
NARROW_FLOATS = {torch.float32, torch.float16, torch.bfloat16}
OPERATORS = (torch._ops.OpOverload, torch._ops.HigherOrderOperator)


def _device_nodes(graph: Graph) -> dict[Node, None]:
    found: dict[Node, None] = {}
    for node in graph.nodes:
        if node.op != "output" and (is_on_tenon(node) or found.keys() & node.all_input_nodes):
            found[node] = None
    return found


def obstacle(module: GraphModule) -> str:
    """Why it cannot be captured, as far as that shows without trying."""
    if len(devices_in(module)) > 1:
        return "it uses several devices"
    for node in _device_nodes(module.graph):
        for each in (*node.args, node.target):
            if isinstance(each, OPERATORS) and each.namespace not in PLAIN_NAMESPACES:
                return f"{each} may do more than a replay would repeat"
        if any(each.device.type != "tenon" for each in tensors_of(node)):
            return f"{node.target} gives a tensor on another device"
    return ""


def _refuse_capture(device: int) -> None:
    if C.is_capturing(device):
        raise RuntimeError(
            "this compiled function changes or draws tensors on the CPU, which a replay of the"
            " graph that is being captured would not repeat; an optimizer needs capturable=True"
        )


def _has_effects(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and (
        node.target._schema.is_mutable or torch.Tag.nondeterministic_seeded in node.target.tags
    )


def _sent(
    host: Graph, node: Node, value: Node, on_device: dict[Node, None], old: set[Node]
) -> Node:
    """What the host gives the device's part for `node`, whose value there is `value`."""
    given = value_of(node)
    if isinstance(given, torch.Tensor) and given.dtype == torch.float64 and given.dim() == 0:
        users = on_device.keys() & node.users
        beside = on_device.keys() & {each for user in users for each in user.all_input_nodes}
        dtypes = {tensor.dtype for each in users | beside for tensor in tensors_of(each)}
        # Python's floats are traced so, and a device may have no float64.
        if dtypes & NARROW_FLOATS and dtypes <= NARROW_FLOATS | {torch.bool}:
            return host.call_method("float", (value,))
    return host.call_method("clone", (value,)) if node in old else value


def split(module: GraphModule, capturing: Callable[[GraphModule], Any]) -> Callable[..., Any]:
    """The module as a function that calls `capturing(part)` for the device's part."""
    graph = module.graph
    on_device = _device_nodes(graph)
    output = graph.output_node()
    on_host = [node for node in graph.nodes if node not in on_device and node is not output]
    if not on_host:
        whole: Callable[..., Any] = capturing(module)
        return whole

    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    overwritten = {each for copy in copies for each in aliases(copy.args[0])}
    host, device = Graph(), Graph()
    here: dict[Node, Node] = {}
    there: dict[Node, Node] = {}
    sent = []
    for node in graph.find_nodes(op="placeholder"):
        here[node] = host.node_copy(node)
    if any(map(_has_effects, on_host)):
        host.call_function(_refuse_capture, (min(devices_in(module)),))
    for node in graph.nodes:
        if node is output or (node in on_device and node not in here):
            continue
        if node not in here:
            here[node] = host.node_copy(node, here.__getitem__)
        if on_device.keys() & node.users or node in on_device:
            there[node] = device.placeholder(node.name)
            is_sent = node not in on_device
            sent.append(
                _sent(host, node, here[node], on_device, overwritten) if is_sent else here[node]
            )
    for node in on_device:
        if node not in there:
            there[node] = device.node_copy(node, there.__getitem__)
    results = [node for node in output.all_input_nodes if node not in here]
    device.output([there[node] for node in results])

    captured = capturing(GraphModule(module, device))

    def device_part(*given: Any) -> Any:
        return captured(*given)

    call = host.call_function(device_part, tuple(sent))
    for place, node in enumerate(results):
        here[node] = host.call_function(operator.getitem, (call, place))
    host.node_copy(output, here.__getitem__)
    return GraphModule(module, host).forward
