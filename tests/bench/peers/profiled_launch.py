"""The nanoseconds that PyTorch's profiler adds to one operator, without its work at the end."""

import time
from statistics import median

import torch
from torch.profiler import ProfilerActivity, profile

a, b, out = torch.rand(16), torch.rand(16), torch.empty(16)


@torch.inference_mode()
def nanoseconds_per_call(calls=10_000):
    start = time.perf_counter_ns()
    for _ in range(calls):
        torch.add(a, b, out=out)
    return (time.perf_counter_ns() - start) / calls


plain = median(nanoseconds_per_call() for _ in range(7))
with profile(activities=[ProfilerActivity.CPU]):
    profiled = median(nanoseconds_per_call() for _ in range(7))
print(profiled - plain)
