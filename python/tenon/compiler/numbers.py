"""Traces a Python number that changes as a tensor of the CPU, which reaches a replay as data.

It would otherwise need a graph for each value, and a float a new trace too.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten: Any = torch.ops.aten
Call = Callable[..., Any]


def _changes(number: Any) -> bool:
    return isinstance(number, torch.SymInt | torch.SymFloat)


def _kind(number: Any) -> float:
    return 0.0 if isinstance(number, float | torch.SymFloat) else 0


def as_tensor(number: Any) -> Tensor:
    dtype = torch.float64 if isinstance(number, float | torch.SymFloat) else torch.int64
    tensor: Tensor = torch.ones((), dtype=dtype, device="cpu") * number
    return tensor


def _binary(function: Call, *, compares: bool = False, number_first: bool = False) -> Call:
    def decomposed(*given: Any, **options: Any) -> Any:
        x, number = reversed(given[:2]) if number_first else given[:2]
        if not _changes(number) or x.device.type != "tenon" or x.is_complex() or len(given) > 2:
            return NotImplemented
        common = torch.result_type(x, _kind(number))
        # Arithmetic keeps a number's digits beside 16-bit floats.
        is_kept = common.is_floating_point and not compares
        dtype = torch.promote_types(common, torch.float32) if is_kept else common
        # An integer may not fit the tensor's dtype, as a divisor of bytes.
        held = as_tensor(number).to(dtype if common.is_floating_point else torch.int64)
        result = function(*((held, x) if number_first else (x, held)), **options)
        is_own = compares or result.is_floating_point() != common.is_floating_point
        return result if is_own else result.to(common)

    return decomposed


def _scaled(function: Call) -> Call:
    """For `add` and `sub`, whose `alpha` may change too."""
    plain = _binary(function)

    def decomposed(x: Tensor, other: Any, alpha: Any = 1) -> Any:
        if _changes(alpha) and x.device.type == "tenon":
            return function(x, other * alpha)
        return plain(x, other, alpha=alpha)

    return decomposed


def _filling(overload: Any, place: int) -> Call:
    def decomposed(*given: Any, **options: Any) -> Any:
        device = options.get("device") or getattr(given[0], "device", None)
        if not _changes(given[place]) or device is None or device.type != "tenon":
            return NotImplemented
        model = overload(*given[:place], _kind(given[place]), **options)
        return aten.copy(model, as_tensor(given[place]).to(model.dtype).to(device))

    return decomposed


def _masked_fill(x: Tensor, mask: Tensor, number: Any) -> Any:
    if not _changes(number) or x.device.type != "tenon":
        return NotImplemented
    return torch.where(mask, as_tensor(number).to(x.dtype).to(x.device), x)


def _lerp(x: Tensor, end: Tensor, number: Any) -> Any:
    if not _changes(number) or x.device.type != "tenon":
        return NotImplemented
    wide = torch.promote_types(x.dtype, torch.float32)
    return x.to(wide).lerp(end.to(wide), as_tensor(number).to(wide).to(x.device)).to(x.dtype)


def _arange(start: Any, end: Any, step: Any = 1, **options: Any) -> Any:
    is_whole = all(isinstance(each, int | torch.SymInt) for each in (start, end, step))
    if not _changes(start) or not is_whole or options["device"].type != "tenon":
        return NotImplemented
    counts = torch.arange(0, end - start, step, device=options["device"])
    return (counts + as_tensor(start)).to(options.get("dtype") or torch.int64)


DECOMPOSITIONS: dict[Any, Call] = {
    aten.add.Tensor: _scaled(torch.add),
    aten.sub.Tensor: _scaled(torch.sub),
    aten.rsub.Scalar: _binary(torch.rsub),
    aten.mul.Tensor: _binary(torch.mul),
    aten.div.Tensor: _binary(torch.div),
    aten.div.Tensor_mode: _binary(torch.div),
    aten.floor_divide.default: _binary(torch.floor_divide),
    aten.remainder.Scalar: _binary(torch.remainder),
    aten.pow.Tensor_Scalar: _binary(torch.pow),
    aten.pow.Scalar: _binary(torch.pow, number_first=True),
    **{
        getattr(aten, name).Scalar: _binary(getattr(torch, name), compares=True)
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    },
    **{
        overload: _filling(overload, place)
        for overload, place in [
            (aten.scalar_tensor.default, 0),
            (aten.full.default, 1),
            (aten.full_like.default, 1),
            (aten.fill.Scalar, 1),
            (aten.new_full.default, 2),
        ]
    },
    aten.masked_fill.Scalar: _masked_fill,
    aten.lerp.Scalar: _lerp,
    aten.arange.start: _arange,
    aten.arange.start_step: _arange,
}
