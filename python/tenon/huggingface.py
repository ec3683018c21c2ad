"""Mends the places where Hugging Face's libraries have a fixed list of devices.

Each library is changed when it is imported, or at once if it has been.
"""

import copy
import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import wrapt

from . import device_module

Call = Callable[..., Any]


def _is_tenon(device: object) -> bool:
    return str(device).partition(":")[0] == "tenon"


def _mend_training_arguments(module: Any) -> None:
    """They would pick the CPU while accelerate picks Tenon, and refuse bfloat16."""
    cached = inspect.getattr_static(module.TrainingArguments, "_setup_devices")
    original = cached.func

    @functools.wraps(original)
    def setup_devices(self: Any) -> Any:
        device = original(self)
        if self.distributed_state is None or not _is_tenon(self.distributed_state.device):
            return device
        self._n_gpu = 1
        return torch.device("tenon", device_module._index(self.distributed_state.device))

    cached.func = setup_devices
    module.is_torch_bf16_gpu_available = device_module.is_bf16_supported


def _random_state_file(trainer: Any, folder: str) -> Path:
    return Path(folder, f"rng_state_tenon_{trainer.args.process_index}.pth")


def _save_random_state(original: Call, trainer: Any, args: Any, kwargs: Any) -> None:
    original(*args, **kwargs)
    (folder,) = args or kwargs.values()
    if _is_tenon(trainer.args.device):
        state = device_module.get_rng_state(trainer.args.device)
        torch.save(state, _random_state_file(trainer, folder))


def _load_random_state(original: Call, trainer: Any, args: Any, kwargs: Any) -> None:
    original(*args, **kwargs)
    (folder,) = args or kwargs.values()
    if folder is not None and _is_tenon(trainer.args.device):
        if (file := _random_state_file(trainer, folder)).exists():
            device_module.set_rng_state(torch.load(file, weights_only=True), trainer.args.device)


def _mend_trainer(module: ModuleType) -> None:
    """A resumed run would draw other dropout masks."""
    wrapt.wrap_function_wrapper(module, "Trainer._save_rng_state", _save_random_state)
    wrapt.wrap_function_wrapper(module, "Trainer._load_rng_state", _load_random_state)


def _start_pipeline(original: Call, pipeline: Any, args: Any, kwargs: Any) -> None:
    """A pipeline would move its model to the CPU."""
    given = inspect.signature(original).bind(*args, **kwargs)
    model, device = given.arguments["model"], given.arguments.get("device")
    if device is None and getattr(model, "hf_device_map", None) is None:
        given.arguments["device"] = model.device if _is_tenon(model.device) else "tenon"
    elif isinstance(device, int) and device >= 0:
        given.arguments["device"] = torch.device("tenon", device)
    elif device is None and isinstance(next(iter(model.hf_device_map.values())), int):
        original(*args, **kwargs)
        pipeline.device = torch.device("tenon", next(iter(model.hf_device_map.values())))
        return
    original(*given.args, **given.kwargs)


def _prepare_backend(original: Call, state: Any, args: Any, kwargs: Any) -> Any:
    """Each of several processes would train alone, and write over the others' checkpoints."""
    backend, kind = original(*args, **kwargs)
    if kind != "NO" or state._cpu:
        return backend, kind
    if int(os.environ.get("LOCAL_RANK", "-1")) >= 0:
        state.device = torch.device("tenon", int(os.environ["LOCAL_RANK"]))
        return backend or "gloo", type(kind).MULTI_GPU
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise RuntimeError("WORLD_SIZE is set and LOCAL_RANK is not; start the ranks with torchrun")
    return backend, kind


def _is_static_cache(value: object) -> bool:
    own = getattr(value, "self_attention_cache", value)
    return getattr(value, "is_compileable", False) and type(own).__name__ != "DynamicCache"


def _may_compile(original: Call, model: Any, args: Any, kwargs: Any) -> Any:
    """`generate` would decode with a static cache eagerly."""
    from transformers import CompileConfig

    given = inspect.signature(original).bind(*args, **kwargs)
    if not _is_tenon(model.device):
        return original(*args, **kwargs)
    settings = given.arguments["generation_config"] = copy.copy(
        given.arguments["generation_config"]
    )
    is_asked_for = settings.compile_config is not None
    settings.compile_config = copy.copy(settings.compile_config or CompileConfig())
    settings.compile_config._compile_all_devices = True
    # It warns of a `compile_config` that is in vain, which only the program's own deserves.
    is_static = any(map(_is_static_cache, given.arguments["model_kwargs"].values()))
    return (is_asked_for or is_static) and original(*given.args, **given.kwargs)


def _kernelize(original: Call, _: None, args: Any, kwargs: Any) -> Any:
    return args[0] if _is_tenon(kwargs.get("device")) else original(*args, **kwargs)


def _mend_hub_kernels(module: ModuleType) -> None:
    """Loading would ask the Hub's library for kernels, which refuses a device it does not know."""
    if hasattr(module, "_kernels_kernelize"):
        wrapt.wrap_function_wrapper(module, "_kernels_kernelize", _kernelize)


class _Moving(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A safetensors file or slice, opened for the CPU, whose tensors go to a device as read."""

    def __init__(self, wrapped: Any, device: object) -> None:
        super().__init__(wrapped)
        self._self_device = device

    def __enter__(self) -> "_Moving":
        self.__wrapped__.__enter__()
        return self

    def __getitem__(self, index: Any) -> Any:
        return self.__wrapped__[index].to(self._self_device)

    def get_slice(self, name: str) -> "_Moving":
        return _Moving(self.__wrapped__.get_slice(name), self._self_device)

    def get_tensor(self, name: str) -> Any:
        return self.__wrapped__.get_tensor(name).to(self._self_device)

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self.__wrapped__.offset_keys()}


def _safe_open(original: Call, _: None, args: Any, kwargs: Any) -> Any:
    device = args[2] if len(args) > 2 else kwargs.get("device")
    if not _is_tenon(device):
        return original(*args, **kwargs)
    return _Moving(original(*args[:2], **dict(kwargs, device="cpu")), device)


def _wrapping(name: str, wrapper: Call) -> Callable[[ModuleType], object]:
    return lambda module: wrapt.wrap_function_wrapper(module, name, wrapper)


def register() -> None:
    hooks = {
        "transformers.training_args": _mend_training_arguments,
        "transformers.integrations.hub_kernels": _mend_hub_kernels,
        "transformers.trainer": _mend_trainer,
        "transformers.pipelines.base": _wrapping("Pipeline.__init__", _start_pipeline),
        "transformers.generation.utils": _wrapping(
            "GenerationMixin._valid_auto_compile_criteria", _may_compile
        ),
        "accelerate.state": _wrapping("PartialState._prepare_backend", _prepare_backend),
    }
    for user in ("safetensors", "safetensors.torch", "accelerate.utils.modeling"):
        hooks[user] = _wrapping("safe_open", _safe_open)
    for name, hook in hooks.items():
        wrapt.register_post_import_hook(hook, name)
