"""`torch.tenon`, which has the names of `torch.cuda`."""

import contextlib
import dataclasses
import functools
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import accelerator

from ._native import C

Device = torch.device | str | int | None
MAX_DEVICES = 64

OutOfMemoryError = torch.OutOfMemoryError
empty_cache = accelerator.empty_cache
set_stream = accelerator.set_stream
_is_in_bad_fork = C.is_in_bad_fork
# Without this, `torch.utils.checkpoint` would not restore the random state, which is always there.
_initialized = True
# `torch.cuda` has these functions in submodules too.
random = memory = sys.modules[__name__]


def _index(device: Device) -> int:
    if isinstance(device, int):
        return device
    chosen = torch.device("tenon" if device is None else device)
    if chosen.type != "tenon":
        raise ValueError(f"Expected a tenon device, but got: {chosen}")
    return current_device() if chosen.index is None else chosen.index


# Devices.


def is_available() -> bool:
    """The `cpu` plugin is always there. A device that was asked for and is not gives its error."""
    return True


def is_initialized() -> bool:
    return any(C.is_open(index) for index in range(MAX_DEVICES))


def init() -> None:
    C.device(-1)


def device_count() -> int:
    return len(C.device_names())


def current_device() -> int:
    return accelerator.current_device_index()


def set_device(device: Device) -> None:
    accelerator.set_device_index(_index(device))


def device(device: Device) -> contextlib.AbstractContextManager[None]:
    """Makes a device current inside a `with`."""
    return accelerator.device_index(None if device is None else _index(device))


def device_of(tensor: torch.Tensor) -> contextlib.AbstractContextManager[None]:
    return device(tensor.device if tensor.device.type == "tenon" else None)


def synchronize(device: Device = None) -> None:
    accelerator.synchronize(_index(device))


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    name: str
    tenon_name: str  # such as "npusim:0"
    total_memory: int
    generation: int
    driver_version: str
    sdk_version: str
    operators: tuple[str, ...]

    @property
    def plugin(self) -> str:
        return self.tenon_name.partition(":")[0]

    @property
    def major(self) -> int:
        return self.generation

    minor = 0


def get_device_properties(device: Device = None) -> DeviceProperties:
    found = C.device(_index(device))
    return DeviceProperties(
        found.description,
        found.name,
        found.memory_bytes,
        found.generation,
        found.driver_version,
        found.sdk_version,
        tuple(found.operators()),
    )


def get_device_name(device: Device = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: Device = None) -> tuple[int, int]:
    return get_device_properties(device).generation, 0


# Streams and events.


class Stream(torch.Stream):
    def __new__(cls, device: Device = None, priority: int = 0) -> "Stream":
        on = torch.device("tenon", _index(device))
        return super().__new__(cls, on, priority=priority)


def Event(
    enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
) -> torch.Event:
    """It is no subclass, since `elapsed_time` refuses those."""
    return torch.Event(
        "tenon", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess
    )


def current_stream(device: Device = None) -> torch.Stream:
    return accelerator.current_stream(_index(device))


def default_stream(device: Device = None) -> torch.Stream:
    now = current_stream(device)
    return torch.Stream(stream_id=0, device_index=now.device_index, device_type=now.device_type)


@contextlib.contextmanager
def stream(chosen: torch.Stream | None) -> Iterator[None]:
    """Makes a stream, and its device, current inside a `with`."""
    with contextlib.nullcontext() if chosen is None else chosen:
        yield


# Graphs.


def is_current_stream_capturing() -> bool:
    return bool(C.is_capturing(-1))


class CUDAGraph(accelerator.Graph):
    def capture_begin(self, pool: object = None, capture_error_mode: str = "global") -> None:
        super().capture_begin()


def make_graphed_callables(callables: Any, *_: Any, **__: Any) -> Any:
    """`torch.compile` captures both passes too, and needs no samples."""
    if isinstance(callables, tuple):
        return tuple(make_graphed_callables(each) for each in callables)
    if not isinstance(callables, torch.nn.Module):
        return torch.compile(callables)
    callables.compile()
    return callables


def graph_pool_handle() -> tuple[int, int]:
    """All graphs of a stream share their temporaries' memory unasked."""
    return 0, 0


@contextlib.contextmanager
def graph(
    cuda_graph: accelerator.Graph,
    pool: object = None,
    stream: torch.Stream | None = None,
    capture_error_mode: str = "global",
) -> Iterator[None]:
    """Captures inside a `with`, on a stream that other threads do not use."""
    with stream or Stream(), cuda_graph:
        yield


def check_capturable(original: Any, optimizer: Any, args: Any, kwargs: Any) -> None:
    """PyTorch makes this check for CUDA alone. Each replay would use the first step's count."""
    if torch.compiler.is_compiling() or not is_current_stream_capturing():
        original(*args, **kwargs)
    elif not all(group.get("capturable") or group.get("fused") for group in optimizer.param_groups):
        raise RuntimeError(f"{type(optimizer).__name__} needs capturable=True to be captured")


# Memory.


def memory_stats(device: Device = None) -> dict[str, Any]:
    return accelerator.memory_stats(_index(device))


def memory_allocated(device: Device = None) -> int:
    return accelerator.memory_allocated(_index(device))


def max_memory_allocated(device: Device = None) -> int:
    return accelerator.max_memory_allocated(_index(device))


def memory_reserved(device: Device = None) -> int:
    return accelerator.memory_reserved(_index(device))


def max_memory_reserved(device: Device = None) -> int:
    return accelerator.max_memory_reserved(_index(device))


def reset_peak_memory_stats(device: Device = None) -> None:
    accelerator.reset_peak_memory_stats(_index(device))


reset_max_memory_allocated = reset_peak_memory_stats


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    counts = C.device(_index(device)).statistics()
    sizes = {name.removesuffix("_bytes"): n for name, n in counts.items() if "_bytes" in name}
    return "\n".join(f"{name:16}{size / 2**20:12,.1f} MiB" for name, size in sizes.items())


def ipc_collect() -> None:
    """No memory is shared with other processes, so there is none to collect."""


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The bytes that this process has not reserved, and all that it may."""
    free, total = accelerator.get_memory_info(_index(device))
    return free, total


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    if not 0 < fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: above 0, up to 1")
    found = C.device(_index(device))
    if found.memory_bytes == 0:
        raise RuntimeError(f"{found.name} does not know its memory; set TENON_MEMORY_LIMIT")
    found.set_memory_limit(max(int(found.memory_bytes * fraction), 1))


# Random state.

default_generators: tuple[torch.Generator, ...] = tuple(
    C.default_generator(index) for index in range(MAX_DEVICES)
)


def manual_seed(seed: int) -> None:
    default_generators[current_device()].manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for generator in default_generators:
        generator.manual_seed(int(seed))


def seed() -> None:
    default_generators[current_device()].seed()


def seed_all() -> None:
    manual_seed_all(default_generators[0].seed())


def initial_seed() -> int:
    return default_generators[current_device()].initial_seed()


def get_rng_state(device: Device = None) -> torch.Tensor:
    return default_generators[_index(device)].get_state()


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    default_generators[_index(device)].set_state(new_state.cpu())


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


class nvtx:
    """NVTX's ranges, as spans of Tenon's profile."""

    _open = threading.local()

    @classmethod
    def range_push(cls, name: str) -> None:
        vars(cls._open).setdefault("spans", []).append(span := C.Span())
        span.begin(name)

    @classmethod
    def range_pop(cls) -> None:
        cls._open.spans.pop().end()


# Mixed precision.


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


class amp:
    GradScaler = functools.partial(torch.amp.GradScaler, "tenon")

    @staticmethod
    def autocast(
        enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True
    ) -> torch.autocast:
        return torch.autocast("tenon", dtype, enabled, cache_enabled)
