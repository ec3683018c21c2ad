"""PyTorch's side of the row matmul, in GFLOP/s. programs/runtime.cpp has the same shapes."""

import json
import time

import torch


@torch.inference_mode()
def rate(m, k, n):
    x, weight = torch.rand(m, k) * 2 - 1, torch.rand(n, k) * 2 - 1
    calls = 500 if m == 8 else 20
    for _ in ("warm-up", "measurement"):
        start = time.perf_counter()
        for _ in range(calls):
            torch.nn.functional.linear(x, weight)
        seconds = time.perf_counter() - start
    return 2 * m * k * n * calls / seconds / 1e9


shapes = [(1024, 1024, 1024), (249, 768, 3072), (8, 576, 1536), (1, 576, 49152)]
print(json.dumps({f"{m}/{k}/{n}": rate(m, k, n) for m, k, n in shapes}))
