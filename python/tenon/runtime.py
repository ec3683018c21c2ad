"""Choosing devices, settings and counters."""

import contextlib
from collections.abc import Iterator

from . import device_module
from ._native import C
from .compiler import captured
from .device_module import Device


def version() -> str:
    return str(C.version())


def use(name: str) -> None:
    """Chooses the devices as TENON_DEVICE does. Call it before the first tensor goes to one."""
    C.choose_devices(name)


def configure(name: str, value: str) -> None:
    """Overrides a TENON_* setting. Call it before the first tensor goes to a device."""
    if device_module.is_initialized():
        raise RuntimeError(f"a device has already read its settings, so {name} would be ignored")
    C.configure(name, value)
    if name == "TENON_DEVICE":
        use(value)


def statistics(device: Device = None) -> dict[str, int]:
    """What the device has counted since it was opened, such as host_waits and compiles."""
    index = device_module._index(device)
    counts = dict(C.device(index).statistics(), graph_captures=0)
    return {name: count + captured.counts[index][name] for name, count in counts.items()}


@contextlib.contextmanager
def at_most(device: Device = None, **limits: int) -> Iterator[None]:
    """Raises an AssertionError if the block adds more than its limit to one of `statistics`."""
    before = statistics(device)
    if unknown := limits.keys() - before.keys():
        raise ValueError(f"there is no statistic {min(unknown)}; there are {', '.join(before)}")
    yield
    after = statistics(device)
    over = [
        f"{name} grew by {after[name] - before[name]}, and may by {limit}"
        for name, limit in limits.items()
        if after[name] - before[name] > limit
    ]
    if over:
        raise AssertionError("; ".join(over))


def end_warmup(device: Device = None) -> None:
    """From now on each compile is logged with its cause, or refused by TENON_RECOMPILE=error."""
    C.device(device_module._index(device)).end_warmup()
