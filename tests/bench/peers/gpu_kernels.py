"""Both sides of cuda_bandwidth, cuda_matmul and cuda_attention, in microseconds a call.

It is one program, on the device that is named. Each call is long enough to hide its launch.
"""

import argparse
import importlib
import json
import statistics
import time

import torch
from torch.nn import functional

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("device")
parser.add_argument("row", choices=["bandwidth", "matmul", "attention"])
parser.add_argument("--shrink", type=int, default=1, help="divides the sizes, to try the program")
given = parser.parse_args()
device = given.device
if device == "tenon":
    importlib.import_module(device)
F32, BF16 = torch.float32, torch.bfloat16
WIDTH = 4096 // given.shrink


def noise(*shape, dtype=F32):
    return torch.empty(shape, dtype=dtype, device=device).uniform_(-1, 1)


def microseconds(call, calls=10):
    times = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.get_device_module(device).synchronize()
        times.append(1e6 * (time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def in_each_dtype(dtype):
    """The cases whose operands have 256 MiB in that dtype."""
    rows = 16 * WIDTH // dtype.itemsize
    x, y, out = (noise(rows, WIDTH, dtype=dtype) for _ in range(3))
    row, crossed = noise(WIDTH, dtype=dtype), noise(WIDTH, rows, dtype=dtype).t()
    converted = noise(rows, WIDTH, dtype=BF16 if dtype == F32 else F32)
    labels = torch.randint(WIDTH, (rows,), device=device)
    return {
        "add": lambda: torch.add(x, y, out=out),
        "row": lambda: torch.add(x, row, out=out),
        "gelu": lambda: functional.gelu(x),
        "cast": lambda: converted.copy_(x),
        "transposed": lambda: torch.add(x, crossed, out=out),
        "sum_rows": lambda: x.sum(1),
        "sum_columns": lambda: x.sum(0),
        "sum_all": x.sum,
        "softmax": lambda: x.softmax(1),
        "layer_norm": lambda: functional.layer_norm(x, [WIDTH], row, row),
        "rms_norm": lambda: functional.rms_norm(x, [WIDTH], row),
        "cross_entropy": lambda: functional.cross_entropy(x, labels),
    }


def in_f32():
    x, table = noise(4 * WIDTH, WIDTH), noise(4 * WIDTH, WIDTH)
    ids = torch.randint(len(table), (len(x),), device=device)
    images = x.view(-1, 4, 128, 128)
    channels_last = images.contiguous(memory_format=torch.channels_last)
    parameter = torch.nn.Parameter(x.clone())
    parameter.grad = table
    return {
        "moments_rows": lambda: torch.var_mean(x, 1),
        "moments_columns": lambda: torch.var_mean(x, 0),
        "top_k": lambda: x.topk(50),
        "sort": lambda: x.sort(stable=True),
        "cumsum_rows": lambda: x.cumsum(1),
        "cumsum_columns": lambda: x.cumsum(0),
        "embedding": lambda: functional.embedding(ids, table),
        "embedding_gradient": lambda: table.index_add_(0, ids, x),
        "max_pool": lambda: functional.max_pool2d(images, 3, 2, return_indices=True),
        "max_pool_channels_last": lambda: functional.max_pool2d(channels_last, 3, 2),
        "adamw": torch.optim.AdamW([parameter], fused=True).step,
    }


def bandwidth():
    for name, dtype in {"f32": F32, "bf16": BF16}.items():
        yield from ((f"{case}_{name}", call) for case, call in in_each_dtype(dtype).items())
    yield from in_f32().items()


def product(rows, columns, dtype):
    x, weight = noise(rows, WIDTH, dtype=dtype), noise(columns, WIDTH, dtype=dtype)
    return lambda: functional.linear(x, weight)


def matmul():
    for rows in (1, 8, 32):
        yield f"bf16_{rows}_rows", product(rows, 7 * WIDTH, BF16)
    yield "bf16", product(WIDTH, WIDTH, BF16)
    yield "f32", product(WIDTH, WIDTH, F32)
    torch.set_float32_matmul_precision("high")
    yield "tf32", product(WIDTH, WIDTH, F32)


def attention():
    attend = functional.scaled_dot_product_attention
    inputs = [noise(4, 32, WIDTH // 2, 128, dtype=BF16).requires_grad_() for _ in range(3)]
    yield "causal_forward", lambda: attend(*inputs, is_causal=True)
    out = attend(*inputs, is_causal=True)
    grad = torch.ones_like(out)
    yield "causal_backward", lambda: torch.autograd.grad(out, inputs, grad, retain_graph=True)
    query, keys = noise(8, 32, 1, 128, dtype=BF16), noise(2, 8, 8, 2 * WIDTH, 128, dtype=BF16)
    yield "one_token", lambda: attend(query, *keys, enable_gqa=True)


print(json.dumps({name: microseconds(call) for name, call in globals()[given.row]()}))
