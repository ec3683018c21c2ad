"""Kernels that are Python functions of other operators, for those that models rarely reach."""

import torch
from torch._decomp import decomposition_table

from . import bags, counting, distances, layers, numbers, sampling, selection, shared_norms
from .table import decomposes

__all__ = [
    "bags",
    "counting",
    "distances",
    "layers",
    "numbers",
    "sampling",
    "selection",
    "shared_norms",
]

aten = torch.ops.aten
_autocast = torch.library.Library("aten", "IMPL", "AutocastPrivateUse1")

# PyTorch has these itself.
BORROWED = (
    aten._addmm_activation.default,
    aten._prelu_kernel_backward.default,
    aten.channel_shuffle.default,
    aten.col2im.default,
    aten.glu.default,
    aten.glu_backward.default,
    aten.im2col.default,
    aten.linalg_cross.default,
    aten.multi_margin_loss.default,
    aten.multilabel_margin_loss_forward.default,
    aten.pixel_shuffle.default,
    aten.pixel_unshuffle.default,
    aten.renorm.default,
    aten.trace.default,
)


def register() -> None:
    for overload in BORROWED:
        decomposes(overload)(decomposition_table[overload])
    # PyTorch keeps off these under autocast, but asks only CUDA's. Kernels run with autocast off.
    _autocast.impl(aten._native_multi_head_attention.default, layers.multi_head_attention)
    _autocast.impl(aten._transformer_encoder_layer_fwd.default, layers.encoder_layer)
