"""Attention and its gradient."""

from harness import KEEP_MEMORY, program, python, row


@row(unit="ms", better="lower", target=1.5, rounds=3)
def attention():
    return program("attention", "attention"), python("attention", env=KEEP_MEMORY)
