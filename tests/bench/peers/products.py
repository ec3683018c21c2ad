"""PyTorch's side of the rows matmul and convolution, in GFLOP/s.

programs/products.cpp has the same cases.
"""

import json
import math
import sys
import time
from functools import partial
from statistics import median_high

import torch

PRODUCTS = {
    "f32": [(1024, 1024, 1024), (249, 768, 3072), (8, 576, 1536), (1, 576, 49152)],
    "bf16": [(2048, 2048, 2048), (32, 4096, 28672)],
}
# Input channels, side, output channels, taps, stride and groups.
LAYERS = {
    "stem": (3, 224, 64, 7, 2, 1),
    "3x3_56": (64, 56, 64, 3, 1, 1),
    "1x1_14": (1024, 14, 256, 1, 1, 1),
    "3x3_s2": (512, 14, 512, 3, 2, 1),
    "depthwise": (144, 56, 144, 3, 1, 144),
}
BATCH = 8


def noise(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype).uniform_(-1, 1)


def rate(operations, call):
    calls = math.ceil(1e9 / operations)
    seconds = []
    while len(seconds) < 4 or sum(seconds[1:]) < 0.1:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        seconds.append(time.perf_counter() - start)
    return operations * calls / median_high(seconds[1:]) / 1e9


def matmul():
    for name, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16)):
        for m, k, n in PRODUCTS[name]:
            x, weight = noise(m, k, dtype=dtype), noise(n, k, dtype=dtype)
            call = partial(torch.nn.functional.linear, x, weight, out=noise(m, n, dtype=dtype))
            yield f"{name}/{m}/{k}/{n}", rate(2 * m * k * n, call)


def passes(layer, layout):
    inputs, side, outputs, taps, stride, groups = layer
    x = noise(BATCH, inputs, side, side).contiguous(memory_format=layout)
    weight = noise(outputs, inputs // groups, taps, taps).contiguous(memory_format=layout)
    settings = [stride] * 2, [taps // 2] * 2, [1, 1], False, [0, 0], groups
    forward = partial(torch.ops.aten.convolution, x, weight, None, *settings)
    out = forward()
    backward = partial(torch.ops.aten.convolution_backward, out, x, weight, None, *settings)
    operations = 2 * out.numel() // outputs * weight.numel()
    return {
        "forward": rate(operations, forward),
        "input": rate(operations, partial(backward, [True, False, False])),
        "weight": rate(operations, partial(backward, [False, True, False])),
    }


def convolution():
    for name, layer in LAYERS.items():
        first, last = (passes(layer, x) for x in (torch.contiguous_format, torch.channels_last))
        for step in first:
            yield f"{name}/{step}", max(first[step], last[step])


with torch.inference_mode():
    print(json.dumps(dict({"matmul": matmul, "convolution": convolution}[sys.argv[1]]())))
