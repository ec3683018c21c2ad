"""Elementwise programs on 2^23 elements."""

from harness import program, python, row


@row(unit="ms", better="lower", target=0.95)
def map():
    return program("map", "map"), python("map", "one_node")


@row(unit="ms", better="lower", target=1.8)
def map_fused():
    return program("map", "map_fused"), python("map", "fused")
