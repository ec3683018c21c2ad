"""From what Dynamo traced to a forward and a backward graph of ATen operators."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch.fx import GraphModule

from .captured import Captured
from .host_part import obstacle, split
from .nodes import devices_in
from .numbers import DECOMPOSITIONS
from .rewrites import rewrite


def _runnable(
    name: str, visible: Callable[[], int], module: GraphModule, _: Sequence[Any]
) -> Callable[..., Any]:
    run: Callable[..., Any] = module.forward
    if devices := devices_in(module):
        rewrite(module, visible())
        if reason := obstacle(module):
            run = Captured(name, module, min(devices), reason)
        else:
            run = split(module, lambda part: Captured(name, part, min(devices)))

    def boxed(inputs: list[Any]) -> Any:
        given = tuple(inputs)
        inputs.clear()
        return run(*given)

    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed


def _count_results() -> int:
    """Of the forward graph's outputs. The others are saved for the backward pass."""
    facts: Any = torch._guards.TracingContext.get().fw_metadata
    return int(facts.num_forward_returns)


def compiled(module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    traced = torch._guards.TracingContext.get_traced_code() or [module.forward.__code__]
    # A decorator's frame says nothing of what it wraps.
    named = [each for each in traced if each.co_name not in ("wrapper", "inner", "__iter__")]
    code = (named or traced)[0]
    name = f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})"
    # With donated buffers PyTorch would refuse `retain_graph`, for a saving that we do not make.
    with config.patch(donated_buffer=False):
        made: Callable[..., Any] = aot_autograd(
            fw_compiler=functools.partial(_runnable, name, _count_results),
            bw_compiler=functools.partial(_runnable, f"the backward pass of {name}", lambda: 0),
            decompositions=DECOMPOSITIONS,
            keep_inference_input_mutations=True,
        )(module, inputs)
    return made
