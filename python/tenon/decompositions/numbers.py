"""Functions of single numbers that need a loop, or their bits."""

import math
from typing import Any

import torch
from torch import Tensor

from .table import aten, decomposes, require, widened

SAME_WIDTH = {2: torch.int16, 4: torch.int32, 8: torch.int64}
# B(2k) / (2k)!, of the Euler-Maclaurin formula.
BERNOULLI = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000)


def _floats(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


@decomposes(aten.gcd.default)
def gcd(a: Tensor, b: Tensor) -> Tensor:
    dtype = torch.result_type(a, b)
    require(not dtype.is_floating_point, "gcd takes integers", NotImplementedError)
    a, b = torch.broadcast_tensors(a.to(dtype).abs(), b.to(dtype).abs())
    while b.any():
        a, b = b.where(b != 0, a), a % b.where(b != 0, 1)
    return a


@decomposes(aten.lcm.default)
def lcm(a: Tensor, b: Tensor) -> Tensor:
    return (a // gcd(a, b).clamp(min=1) * b).abs()


@decomposes(aten.nextafter.default)
def nextafter(x: Tensor, toward: Tensor) -> Any:
    if x.dtype != toward.dtype or not x.is_floating_point():
        return NotImplemented
    bits = x.where(x != 0, torch.zeros_like(x).copysign(toward)).view(SAME_WIDTH[x.itemsize])
    grows = ((toward > x) == (x > 0)) | (x == 0)
    stepped = torch.where(grows, bits + 1, bits - 1).view(x.dtype)
    return torch.where(x == toward, toward, stepped.where(~(x.isnan() | toward.isnan()), math.nan))


@decomposes(aten.frexp.Tensor)
def frexp(x: Tensor) -> Any:
    require(x.is_floating_point(), "torch.frexp() only supports floating-point dtypes")
    wide = widened(x)
    facts = torch.finfo(wide.dtype)
    digits, bias = -int(math.log2(facts.eps)), -int(math.log2(facts.tiny))
    is_tiny, is_plain = wide.abs() < facts.tiny, wide.isfinite() & (wide != 0)
    bits = torch.where(is_tiny, wide * 2.0**digits, wide).abs().view(SAME_WIDTH[wide.itemsize])
    exponent = (bits >> digits) - bias - is_tiny * digits
    mantissa = (bits & ((1 << digits) - 1) | (bias << digits)).view(wide.dtype).copysign(wide)
    return mantissa.where(is_plain, wide).to(x.dtype), exponent.where(is_plain, 0).int()


def _zeta(s: Any, q: Tensor) -> Tensor:
    """For q above 0: nine terms, then the Euler-Maclaurin formula for the rest."""
    far = q + 9
    total: Tensor = sum((q + k) ** -s for k in range(9)) + far ** (1 - s) / (s - 1) + far**-s / 2
    term = s * far ** (-s - 1)
    for k, coefficient in enumerate(BERNOULLI):
        total = total + coefficient * term
        term = term * (s + 2 * k + 1) * (s + 2 * k + 2) / (far * far)
    return total


@decomposes(aten.polygamma.default)
def polygamma(order: int, x: Tensor) -> Any:
    require(order >= 0, "polygamma(n, x) does not support negative n.")
    x = _floats(x)
    if order == 0:
        return x.digamma()
    wide = widened(x)
    # Below 0, the series' terms of each sign are series from above 0.
    part = wide - wide.floor()
    negative = _zeta(order + 1, 1 - part) - _zeta(order + 1, 1 - wide)
    series = _zeta(order + 1, wide.where(wide > 0, part))
    series = torch.where(wide < 0, series - (-1) ** order * negative, series)
    return (series * float(-((-1) ** order) * math.factorial(order))).to(x.dtype)


@decomposes(aten.mvlgamma.default)
def mvlgamma(x: Tensor, p: int) -> Tensor:
    require(x.dtype != torch.bool and p >= 1, "mvlgamma takes numbers, and p of at least 1")
    halves = torch.arange(p, device=x.device, dtype=_floats(x).dtype) / 2
    return (x.unsqueeze(-1) - halves).lgamma().sum(-1) + p * (p - 1) * math.log(math.pi) / 4


@decomposes(aten.complex.default)
def complex_of(real: Tensor, imaginary: Tensor) -> Any:
    if real.dtype != imaginary.dtype or real.dtype not in (torch.float32, torch.float64):
        return NotImplemented
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1))


@decomposes(aten.polar.default)
def polar(size: Tensor, angle: Tensor) -> Any:
    if size.dtype != angle.dtype or not size.is_floating_point():
        return NotImplemented
    return complex_of(size * angle.cos(), size * angle.sin())
