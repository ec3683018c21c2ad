"""PyTorch's side of the row attention, in ms. programs/attention.cpp has the same cases."""

import json
import time
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention

HEADS, DEPTH, CALLS = 12, 64, 3


def milliseconds(call):
    call()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) * 1e3 / CALLS


def cases():
    for batch, tokens in ((4, 512), (1, 2048)):
        noise = torch.empty(4, batch, tokens, HEADS, DEPTH).uniform_(-1, 1).transpose(2, 3)
        grad_out, *inputs = noise.unbind()
        inputs = [x.requires_grad_() for x in inputs]
        scattered = torch.rand(batch, 1, tokens, tokens) < 0.9
        for kind, mask in (("masked", scattered), ("causal", None)):
            forward = partial(scaled_dot_product_attention, *inputs, mask, is_causal=mask is None)
            backward = partial(torch.autograd.grad, forward(), inputs, grad_out, retain_graph=True)
            yield f"{kind}/{tokens}/forward", milliseconds(forward)
            yield f"{kind}/{tokens}/backward", milliseconds(backward)


print(json.dumps(dict(cases())))
