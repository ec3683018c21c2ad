"""How PyTorch's optimizers are traced for parameters on Tenon.

Dynamo would trace a step again for each value of a scheduled number, such as the learning rate.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from .numbers import as_tensor

Call = Callable[..., Any]

NAMES = "adadelta adagrad adam adamax asgd nadam radam rmsprop sgd".split()


def _as_tensor(number: Any) -> Any:
    return number if isinstance(number, Tensor) else as_tensor(number)


def _as_data(number: Any) -> Any:
    """As a tensor, if it has been seen to change."""
    return number if isinstance(number, Tensor) or has_static_value(number) else _as_tensor(number)


def _adam(*given: Any) -> None:
    *lists, lr, beta1, beta2, decay, eps, amsgrad, maximize, decoupled = given
    options = dict(beta1=beta1, beta2=beta2, weight_decay=decay, eps=eps, amsgrad=amsgrad)
    step: Call = torch._fused_adamw_ if decoupled else torch._fused_adam_
    step(*lists, lr=lr, maximize=maximize, **options)


# One operator is traced far sooner than a dozen for each parameter. ATen's cannot be traced.
_library = torch.library.Library("tenon", "FRAGMENT")
_library.define(
    "adam(Tensor(a!)[] params, Tensor[] grads, Tensor(b!)[] means, Tensor(c!)[] variances,"
    " Tensor(d!)[] maxima, Tensor[] steps, Tensor lr, float beta1, float beta2, float weight_decay,"
    " float eps, bool amsgrad, bool maximize, bool decoupled_weight_decay) -> ()"
)
_library.impl("adam", _adam, "PrivateUse1")
torch.library.register_fake("tenon::adam", lambda *given: None, lib=_library)
ADAM_OPTIONS = "beta1 beta2 weight_decay eps amsgrad maximize decoupled_weight_decay".split()


def _traced(name: str, function: Call) -> Call:
    @functools.wraps(function)
    def step(*lists: Any, **options: Any) -> Any:
        is_ours = torch.compiler.is_compiling() and lists and lists[0]
        if not is_ours or any(each.device.type != "tenon" for each in lists[0]):
            return function(*lists, **options)
        options["lr"] = _as_data(options["lr"])
        if name != "adam":
            return function(*lists, **options)
        betas = [_as_data(options["beta1"]), _as_data(options["beta2"])]
        options["beta1"], options["beta2"] = betas
        is_plain = (
            len(lists) == 6
            and has_static_value(options["weight_decay"])
            and not any(isinstance(each, Tensor) for each in betas)
            and not any(options.get(each) for each in ("has_complex", "differentiable"))
            and options.get("found_inf") is None
            and all(type(each) in (Tensor, torch.nn.Parameter) for each in lists[0])
        )
        if not is_plain:
            return function(*lists, **options)
        torch._foreach_add_(lists[5], 1)
        rate = _as_tensor(options["lr"])
        return torch.ops.tenon.adam(*lists, rate, *(options[each] for each in ADAM_OPTIONS))

    return step


def register() -> None:
    for name in NAMES:
        module = importlib.import_module(f"torch.optim.{name}")
        setattr(module, name, _traced(name, getattr(module, name)))
