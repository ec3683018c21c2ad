"""For vendors: finding their plugins, and calling their own operators."""

import functools
import importlib.metadata
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import tenon_entry_points
import torch

from . import device_module
from ._native import C

Function = TypeVar("Function", bound=Callable[..., Any])


def load_entry_points() -> None:
    """Finds the plugins of the group `tenon.plugins`, and imports their packages."""
    tenon_entry_points.add_vendors_plugins()
    for entry in importlib.metadata.entry_points(group="tenon.plugins"):
        try:
            entry.load()
        except Exception as error:
            warnings.warn(f"Tenon cannot import {entry.module}: {error!r}", stacklevel=1)


def call(
    name: str,
    *operands: torch.Tensor | None,
    attributes: Mapping[str, int] | None = None,
    scalars: Sequence[int | float] = (),
) -> None:
    """Queues a plugin's own operator, or a standard one exactly as its schema has it.

    The operands include those that it writes. Autograd does not see the call.
    """
    with device_module.device_of(next(each for each in operands if each is not None)):
        C.call(name, operands, list((attributes or {}).items()), scalars)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def implements(
    overload: torch._ops.OpOverload, *, plugin: str, generation: int = 0, sdk: str = ""
) -> Callable[[Function], Function]:
    """Puts a function behind an ATen operator, on that plugin from that generation and SDK on.

    It is called below autograd, with the operator's arguments. If it gives NotImplemented, or the
    device is another, the kernel that was there before runs.
    """
    if overload.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        raise ValueError(f"{overload} has no gradient of its own; implement those that it calls")

    @functools.cache
    def suits(index: int) -> bool:
        found = device_module.get_device_properties(index)
        is_recent = found.generation >= generation and _numbers(found.sdk_version) >= _numbers(sdk)
        return found.plugin == plugin and is_recent

    def register(function: Function) -> Function:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            is_suited = suits(device_module.current_device())
            return function(*args, **kwargs) if is_suited else NotImplemented

        C.prefer(overload.overloadpacket.__name__, overload._schema.overload_name, kernel)
        return function

    return register
