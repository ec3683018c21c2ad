"""Lets gloo's process groups take tensors on Tenon, which the backend stages through the host."""

from typing import Any

import torch.distributed as dist
import wrapt


def _with_the_cpu(original: Any, config: Any, args: Any, kwargs: Any) -> None:
    """A group for Tenon alone would refuse what the host has to exchange."""
    original(*args, **kwargs)
    if config.device_backend_map.get("tenon") == "gloo":
        config.device_backend_map.setdefault("cpu", config.device_backend_map["tenon"])


def register() -> None:
    if dist.is_available():
        dist.Backend.backend_capability["gloo"].append("tenon")
        dist.Backend.default_device_backend_map["tenon"] = "gloo"
        wrapt.wrap_function_wrapper(dist.BackendConfig, "__init__", _with_the_cpu)
