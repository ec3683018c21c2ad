"""Layers that PyTorch fuses on some devices."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .table import aten, decomposes, gradients, require, widened

PADDING_MASK = 1


def _norms(v: Tensor, dim: int) -> Tensor:
    others = [axis for axis in range(v.dim()) if axis != dim]
    norms: Tensor = torch.linalg.vector_norm(widened(v), 2, others, True) if others else v.abs()
    return norms


@decomposes(aten._weight_norm_interface.default)
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    norms = _norms(v, dim)
    return (v * (g.view(norms.shape) / norms)).to(v.dtype), norms.view(g.shape)


@decomposes(aten._weight_norm_interface_backward.default)
def weight_norm_backward(grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> Any:
    others = [axis for axis in range(v.dim()) if axis != dim]
    products = widened(grad) * v
    sums = products.sum(others, keepdim=True) if others else products
    norms = norms.view(sums.shape)
    grad_v = (grad - v * (sums / norms**2)) * (g.view(sums.shape) / norms)
    return grad_v.to(v.dtype), (sums / norms).view(g.shape).to(g.dtype)


@decomposes(aten._native_multi_head_attention.default)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weights: Tensor,
    biases: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    wants_weights: bool = True,
    averages: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    q, k, v = (
        functional.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip(
            (query, key, value), weights.chunk(3), biases.chunk(3), strict=True
        )
    )
    if mask is not None:
        mask = mask[:, None, None] if mask_type == PADDING_MASK else mask
        mask = (
            q.new_zeros(mask.shape).masked_fill_(mask, -torch.inf)
            if mask.dtype == torch.bool
            else mask
        )
    shares = None
    if wants_weights:
        scores = q @ k.mT * q.size(-1) ** -0.5
        shares = (scores if mask is None else scores + mask).softmax(-1)
        mixed = shares @ v
        shares = shares.mean(1) if averages else shares
    else:
        mixed = functional.scaled_dot_product_attention(q, k, v, mask)
    return functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), shares


@decomposes(aten._transformer_encoder_layer_fwd.default)
def encoder_layer(x: Tensor, *arguments: Any) -> Tensor:
    attention, (uses_gelu, norm_first, epsilon) = arguments[:6], arguments[6:9]
    norms, inner, outer = (arguments[9:11], arguments[11:13]), arguments[13:15], arguments[15:17]
    mask, mask_type = (*arguments[17:], None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        given: Any = (y, y, y, *attention, mask, False, True, mask_type)
        return multi_head_attention(*given)[0]

    def feed_forward(y: Tensor) -> Tensor:
        y = functional.linear(y, *inner)
        return functional.linear(functional.gelu(y) if uses_gelu else y.relu(), *outer)

    for block, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], weight, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], weight, bias, epsilon)
    return x


@decomposes(aten._nested_tensor_from_mask_left_aligned.default)
def can_nest(*_: Tensor) -> bool:
    """Tenon has no nested tensors, so `TransformerEncoder` must keep to padded ones."""
    return False


@decomposes(aten.rrelu_with_noise.default)
def rrelu(
    x: Tensor,
    noise: Tensor,
    low: float = 1 / 8,
    high: float = 1 / 3,
    training: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor:
    require(low <= high, "Lower bound should be less than or equal to the upper bound")
    if not training:
        return functional.leaky_relu(x, (low + high) / 2)
    return x * noise.uniform_(low, high, generator=generator).masked_fill_(x > 0, 1)


@decomposes(aten.addbmm.default)
def addbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    require(a.dim() == b.dim() == 3 and len(a) == len(b), "addbmm takes two batches of one size")
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


def _substitute(lower: Tensor, rest: Tensor, has_unit_diagonal: bool) -> None:
    """Makes `rest` the solution of `lower @ solution = rest`, by halves."""
    if (half := lower.size(-1) // 2) == 0:
        if rest.numel() and not has_unit_diagonal:
            rest /= lower
        return
    top, bottom = rest[..., :half, :], rest[..., half:, :]
    _substitute(lower[..., :half, :half], top, has_unit_diagonal)
    bottom -= lower[..., half:, :half] @ top
    _substitute(lower[..., half:, half:], bottom, has_unit_diagonal)


@decomposes(aten.linalg_solve_triangular.default)
def solve_triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool, unitriangular: bool) -> Any:
    """Linear attention solves such systems, a chunk of tokens at a time."""
    if (
        min(a.dim(), b.dim()) < 2
        or a.dtype != b.dtype
        or a.dtype not in (torch.float, torch.double)
    ):
        return NotImplemented
    if not left:
        turned = solve_triangular(
            a.mT, b.mT, upper=not upper, left=True, unitriangular=unitriangular
        )
        return turned.mT
    require(a.size(-2) == a.size(-1) == b.size(-2), "linalg.solve_triangular: the shapes disagree")
    rest = b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), -1, -1)
    rest = rest.flip(-2) if upper else rest.clone(memory_format=torch.contiguous_format)
    _substitute(a.flip(-2, -1) if upper else a, rest, unitriangular)
    return rest.flip(-2) if upper else rest


@decomposes(aten.multi_margin_loss_backward.default)
def multi_margin_loss_backward(grad: Tensor, x: Tensor, *arguments: Any) -> Any:
    forward = torch._decomp.decomposition_table[aten.multi_margin_loss.default]
    return gradients(lambda leaf: forward(leaf, *arguments), [x], grad)[0]
