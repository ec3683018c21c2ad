"""The cost of the runtime itself."""

from harness import libtorch, program, row


@row(unit="ns", better="lower", target=3)
def launch():
    return program("runtime", "launch"), libtorch("runtime", "launch")


@row(unit="ns", better="lower", target=8)
def launch_mixed():
    return program("runtime", "launch_mixed"), libtorch("runtime", "launch_mixed")


@row(unit="ns", better="lower", target=3, rounds=15)
def alloc():
    return program("runtime", "alloc"), libtorch("runtime", "alloc")


@row(unit="GB/s", better="higher", target=0.9)
def copy():
    return program("runtime", "copy"), program("runtime", "memcpy_on_all_cores")
