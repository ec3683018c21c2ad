"""Parting a graph into what the host computes at each call, and what the device replays.

The host's results, such as a learning rate or a count of steps, reach the device's part as tensors.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from .nodes import aliases, devices_in, is_on_tenon, tensors_of, value_of

aten = torch.ops.aten

# Their operators do nothing but queue work, or else fail in a capture.
PLAIN_NAMESPACES = {"aten", "prims", "tenon"}
NARROW_FLOATS = {torch.float32, torch.float16, torch.bfloat16}
OPERATORS = (torch._ops.OpOverload, torch._ops.HigherOrderOperator)
SYMBOLS = (torch.SymInt, torch.SymFloat)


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


def _number_as_tensor(graph: Graph, node: Node, number: Node, dtype: torch.dtype) -> Node:
    """A CPU tensor with no axes, which holds the number as arithmetic in `dtype` takes it."""
    held = torch.promote_types(dtype, torch.float32 if dtype.is_floating_point else torch.int64)
    with graph.inserting_before(node):
        tensor = graph.call_function(
            aten.scalar_tensor.default, (number,), {"dtype": held, "device": torch.device("cpu")}
        )
    return tensor


def _filled(number: torch.Tensor, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    return number.expand(shape).to(dtype, memory_format=torch.contiguous_format, copy=True)


def _counted(start: torch.Tensor, count: int, dtype: torch.dtype) -> torch.Tensor:
    return (torch.arange(count, device=start.device) + start).to(dtype)


def _computed(name: str, dtype: torch.dtype, *args: Any, **kwargs: Any) -> torch.Tensor:
    result: torch.Tensor = getattr(torch, name)(*args, **kwargs).to(dtype)
    return result


ARITHMETIC = {
    getattr(aten, name): name
    for name in "add sub mul div pow remainder floor_divide eq ne lt le gt ge".split()
}


def _numbers_as_data(graph: Graph, on_device: dict[Node, None]) -> None:
    """A number that is no size would otherwise need a graph for each of its values."""
    inputs = graph.find_nodes(op="placeholder")
    sizes = free_symbols([each for node in inputs for each in tensors_of(node)])

    def is_free(argument: Any) -> bool:
        if not isinstance(argument, Node) or argument in on_device:
            return False
        value = value_of(argument)
        return isinstance(value, SYMBOLS) and bool(free_symbols(value) - sizes)

    for node in on_device:
        result, packet = value_of(node), getattr(node.target, "overloadpacket", None)
        if not isinstance(result, torch.Tensor) or result.is_complex():
            continue
        args: Any = node.args
        if packet in ARITHMETIC and args[0] in on_device and is_free(args[1]):
            kind = 1.0 if isinstance(value_of(args[1]), torch.SymFloat) else 1
            common = torch.result_type(value_of(args[0]), kind)
            number = _number_as_tensor(graph, node, args[1], common)
            node.target = _computed
            node.args = (ARITHMETIC[packet], result.dtype, args[0], number)
            continue
        if packet is aten.full and is_free(args[1]):
            target, value, extent = _filled, args[1], args[0]
        elif packet is aten.scalar_tensor and is_free(args[0]):
            target, value, extent = _filled, args[0], []
        elif packet is aten.arange and len(args) == 2 and is_free(args[0]):
            if free_symbols(result):
                continue
            target, value, extent = _counted, args[0], int(len(result))  # type: ignore[assignment]
        else:
            continue
        number = _number_as_tensor(graph, node, value, result.dtype)
        node.target, node.args, node.kwargs = target, (number, extent, result.dtype), {}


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
    _numbers_as_data(graph, on_device)
    output = graph.output_node()
    on_host = [node for node in graph.nodes if node not in on_device and node is not output]
    if not on_host:
        module.recompile()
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
