"""What Tenon adds to a launch on a driver with command buffers."""

from harness import program, row


@row(unit="ns", better="lower", target=0.9, rounds=11)
def vulkan_launch():
    return program("vulkan", "launch"), program("vulkan", "plain_launch")
