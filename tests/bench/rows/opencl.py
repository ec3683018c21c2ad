"""What Tenon adds to a launch on a real driver."""

from harness import program, row


@row(unit="ns", better="lower", target=0.9)
def opencl_launch():
    return program("opencl", "launch"), program("opencl", "plain_launch")
