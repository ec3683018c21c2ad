"""Operators that the cpu plugin computes in a way of its own."""

from harness import program, python, row


@row(unit="ms", better="lower", target=30)
def sample():
    return program("kernels", "sample"), python("sample_and_ctc", "sample")


@row(unit="ms", better="lower", target=15)
def ctc():
    return program("kernels", "ctc"), python("sample_and_ctc", "ctc")
