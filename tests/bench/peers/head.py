"""PyTorch's side of the rows head_time (seconds) and head_memory (MiB), as its argument says."""

import sys
import time
from pathlib import Path

import torch
from torch.nn import functional

TOKENS, WIDTH, CLASSES = 4096, 576, 49152
hidden = (torch.rand(TOKENS, WIDTH) * 2 - 1).requires_grad_()
weight = ((torch.rand(CLASSES, WIDTH) * 2 - 1) * 0.05).requires_grad_()
labels = torch.randint(CLASSES, (TOKENS,))


def head():
    hidden.grad = weight.grad = None
    functional.cross_entropy(functional.linear(hidden, weight), labels).backward()


def process_bytes(field):
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index(f"{field}:") + 1]) * 1024


if sys.argv[1] == "time":
    head()
    start = time.perf_counter()
    head()
    print(time.perf_counter() - start)
else:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = process_bytes("VmRSS")
    head()
    print((process_bytes("VmHWM") - before - hidden.grad.nbytes - weight.grad.nbytes) / 2**20)
