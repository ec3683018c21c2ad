"""Reductions, sorting, scans and indexing, through the general operators."""

from harness import program, python, row


@row(unit="ns", better="lower", target=0.95)
def everyday():
    return program("everyday", "everyday"), python("everyday")
