"""Matrix products and convolutions."""

from harness import KEEP_MEMORY, program, python, row


@row(unit="GFLOP/s", better="higher", target=0.9, rounds=3)
def matmul():
    return program("products", "matmul"), python("products", "matmul")


@row(unit="GFLOP/s", better="higher", target=0.9, rounds=3)
def convolution():
    return program("products", "convolution"), python("products", "convolution", env=KEEP_MEMORY)
