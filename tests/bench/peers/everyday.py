"""PyTorch's side of the row everyday, in ns a call. programs/everyday.cpp has the same cases."""

import json
import time

import torch

TOKENS, VOCABULARY, WIDTH = 4096, 30522, 768


def noise(*shape, dtype=torch.float32):
    return (torch.rand(shape) * 2 - 1).to(dtype)


def sums(shape, axes, dtype=torch.float32):
    x = noise(*shape, dtype=dtype)
    out = x.sum(axes)
    return lambda: torch.sum(x, axes, out=out)


def moments(shape, axes):
    x = noise(*shape)
    return lambda: torch.var_mean(x, axes)


def top_k():
    x = noise(32, 49152)
    out = tuple(x.topk(50))
    return lambda: torch.topk(x, 50, out=out)


def sort():
    x = noise(64, 4096)
    out = tuple(x.sort())
    return lambda: torch.sort(x, stable=True, out=out)


def cumulative_sum(axis):
    x = noise(1024, 1024)
    out = torch.empty_like(x)
    return lambda: torch.cumsum(x, axis, out=out)


def embedding(gradient):
    table, rows = noise(VOCABULARY, WIDTH), noise(TOKENS, WIDTH)
    ids = torch.randint(VOCABULARY, (TOKENS,))
    if gradient:
        return lambda: table.index_add_(0, ids, rows)
    return lambda: torch.index_select(table, 0, ids, out=rows)


def max_pool(layout):
    x = noise(8, 64, 113, 113).contiguous(memory_format=layout)
    pool = torch.ops.aten.max_pool2d_with_indices
    out, indices = pool(x, [3, 3], [2, 2])
    return lambda: pool.out(x, [3, 3], [2, 2], out=out, indices=indices)


CASES = {
    "sum_rows": lambda: sums((2048, 1024), [1]),
    "sum_rows_large": lambda: sums((4096, 4096), [1]),
    "sum_rows_short": lambda: sums((32768, 64), [1]),
    "sum_rows_bf16": lambda: sums((2048, 1024), [1], torch.bfloat16),
    "sum_columns": lambda: sums((2048, 1024), [0]),
    "sum_columns_large": lambda: sums((4096, 4096), [0]),
    "sum_columns_bf16": lambda: sums((2048, 1024), [0], torch.bfloat16),
    "sum_middle": lambda: sums((32, 128, 512), [1]),
    "sum_channels": lambda: sums((16, 64, 56, 56), [0, 2, 3]),
    "sum_all": lambda: sums((2048, 1024), [0, 1]),
    "moments_rows": lambda: moments((2048, 1024), [1]),
    "moments_columns": lambda: moments((2048, 1024), [0]),
    "top_k": top_k,
    "sort": sort,
    "cumsum_rows": lambda: cumulative_sum(1),
    "cumsum_columns": lambda: cumulative_sum(0),
    "embedding": lambda: embedding(False),
    "embedding_gradient": lambda: embedding(True),
    "max_pool": lambda: max_pool(torch.contiguous_format),
    "max_pool_channels_last": lambda: max_pool(torch.channels_last),
}


@torch.inference_mode()
def nanoseconds(make):
    call = make()
    for seconds in (0.02, 0.1):  # a warm-up, and the measurement
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            call()
            calls += 1
    return elapsed / calls * 1e9


print(json.dumps({name: nanoseconds(make) for name, make in CASES.items()}))
