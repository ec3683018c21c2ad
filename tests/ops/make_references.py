"""Writes data/losses.safetensors: inputs, and what PyTorch's unfused operators make of them."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn import functional

torch.manual_seed(0)
TOKENS, WIDTH, CLASSES = 37, 12, 29
labels = torch.randint(CLASSES, (TOKENS,))
labels[[3, *range(8, 16), 36]] = -100  # with chunks of 8 tokens, the second is all ignored
tensors = {
    "hidden": torch.randn(TOKENS, WIDTH),
    "weight": torch.randn(CLASSES, WIDTH),
    "bias": torch.randn(CLASSES),
    "labels": labels.int(),
    "token_weights": torch.rand(TOKENS),
    "token_grads": torch.randn(TOKENS),
}


def head(case, reduction, extras):
    names = ["hidden", "weight", "bias"] if extras else ["hidden", "weight"]
    inputs = [tensors[name].clone().requires_grad_() for name in names]
    logits = functional.linear(*inputs)
    if extras:
        losses = functional.cross_entropy(logits, labels, reduction="none")
        losses = losses * tensors["token_weights"]
        count = (labels != -100).sum()
        loss = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / count}[reduction]
    else:
        loss = functional.cross_entropy(logits, labels, reduction=reduction)
    loss.backward(tensors["token_grads"] if reduction == "none" else None)
    tensors[f"{case}.loss"] = loss.detach()
    for name, value in zip(names, inputs, strict=True):
        tensors[f"{case}.grad_{name}"] = value.grad


tensors["ctc.logits"] = torch.randn(3, 9, 5)
tensors["ctc.labels"] = torch.tensor([[1, 1, 4], [2, -100, -100], [-100] * 3]).int()
tensors["ctc.input_lengths"] = torch.tensor([9, 6, 4]).int()
tensors["ctc.label_lengths"] = torch.tensor([3, 1, 0]).int()


def ctc(reduction):
    logits = tensors["ctc.logits"].clone().requires_grad_()
    loss = functional.ctc_loss(
        logits.log_softmax(-1).transpose(0, 1),
        tensors["ctc.labels"].clamp(min=0).long(),
        tensors["ctc.input_lengths"].long(),
        tensors["ctc.label_lengths"].long(),
        reduction=reduction,
    )
    loss.sum().backward()
    tensors[f"ctc.{reduction}.loss"] = loss.detach()
    tensors[f"ctc.{reduction}.grad"] = logits.grad.contiguous()


for kind in ("none", "sum", "mean"):
    head(f"plain.{kind}", kind, extras=False)
    head(f"extras.{kind}", kind, extras=True)
    ctc(kind)
save_file(tensors, Path(__file__).parent / "data/losses.safetensors")
