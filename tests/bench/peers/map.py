"""PyTorch's side of the rows map and map_fused, in milliseconds.

programs/map.cpp has the same cases. Every result goes into an existing tensor.
"""

import json
import sys
import time

import torch

ROWS, COLUMNS, CALLS = 2048, 4096, 20


def noise(dtype=torch.float32, shape=(ROWS, COLUMNS)):
    return (torch.rand(shape) * 2 - 1).to(dtype)


def milliseconds(work):
    for _ in ("warm-up", "measurement"):
        start = time.perf_counter()
        for _ in range(CALLS):
            work()
    return (time.perf_counter() - start) / CALLS * 1e3


def one_node(name, dtype, other):
    a, b, out, converted = noise(dtype), noise(dtype), noise(dtype), noise(other)
    row, crossed = noise(dtype, (COLUMNS,)), noise(dtype, (COLUMNS, ROWS)).t()
    cases = {
        "add": lambda: torch.add(a, b, out=out),
        "row": lambda: torch.add(a, row, out=out),
        "gelu": lambda: torch.ops.aten.gelu.out(a, out=out),
        "cast": lambda: converted.copy_(a),
        "transposed": lambda: torch.add(a, crossed, out=out),
    }
    return {f"{case}_{name}": milliseconds(work) for case, work in cases.items()}


def fused():
    a, b, c, out, variance = noise(), noise(), noise(), noise(), torch.full((ROWS, COLUMNS), 0.5)

    def gated():
        torch.ops.aten.silu.out(a, out=out).mul_(b).add_(c)

    def adamw():
        """The operators of torch.optim.AdamW's loop, on parameter a, gradient b and mean c."""
        a.mul_(0.99999)
        c.lerp_(b, 0.1)
        variance.mul_(0.999).addcmul_(b, b, value=0.001)
        torch.sqrt(variance, out=out).div_(0.3).add_(1e-8)
        a.addcdiv_(c, out, value=-1e-3)

    return {"gated": milliseconds(gated), "adamw": milliseconds(adamw)}


with torch.inference_mode():
    if sys.argv[1] == "fused":
        print(json.dumps(fused()))
    else:
        f32, bf16 = torch.float32, torch.bfloat16
        print(json.dumps(one_node("f32", f32, bf16) | one_node("bf16", bf16, f32)))
