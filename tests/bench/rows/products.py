"""Matrix products and convolutions."""

from harness import program, python, row

# PyTorch's convolutions cannot write into an existing tensor. With these it reuses freed memory,
# and so pays for no page faults.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 31)}


@row(unit="GFLOP/s", better="higher", target=0.9, rounds=3)
def matmul():
    return program("products", "matmul"), python("products", "matmul")


@row(unit="GFLOP/s", better="higher", target=0.9, rounds=3)
def convolution():
    return program("products", "convolution"), python("products", "convolution", env=KEEP_MEMORY)
