"""PyTorch's side of the row that its argument names, sample or ctc, in milliseconds.

programs/kernels.cpp has the same sizes and distributions.
"""

import sys
import time

import torch
from torch.nn import functional

CALLS = 5


def sample():
    logits = (torch.rand(32, 49152) * 2 - 1) * 5

    @torch.inference_mode()
    def call():
        weights, tokens = logits.softmax(-1).sort(descending=True)
        weights.masked_fill_(weights.cumsum(-1) - weights >= 0.9, 0)
        return tokens.gather(1, torch.multinomial(weights, 1))

    return call


def ctc():
    frames, batch, classes, length = 500, 16, 32, 120
    log_probs = (torch.rand(frames, batch, classes) * 2 - 1).log_softmax(-1).requires_grad_()
    labels = torch.randint(1, classes, (batch, length))
    input_lengths, label_lengths = torch.full((batch,), frames), torch.full((batch,), length)

    def call():
        log_probs.grad = None
        functional.ctc_loss(log_probs, labels, input_lengths, label_lengths).backward()

    return call


work = {"sample": sample, "ctc": ctc}[sys.argv[1]]()
work()
start = time.perf_counter()
for _ in range(CALLS):
    work()
print((time.perf_counter() - start) / CALLS * 1e3)
