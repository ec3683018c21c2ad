"""What Tenon adds to plain calls of NVIDIA's driver. These rows need a GPU."""

import ctypes

from harness import BUILD, Skip, build, google_benchmark, row


def both_sides(name):
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError as error:
        raise Skip("there is no NVIDIA driver") from error
    if status != 0:
        raise Skip(f"the NVIDIA driver has no GPU to offer: cuInit gives {status}")
    path = BUILD / "tests/bin/bench_cuda"
    # A bundle from tests/gpu/run has the program, and nothing to build it with.
    if (BUILD / "build.ninja").exists() or not path.exists():
        build("bench_cuda", "tenon_plugin_cuda")
    return google_benchmark(path, name), google_benchmark(path, f"plain_{name}")


@row(unit="ns", better="lower", target=0.9)
def cuda_launch():
    return both_sides("launch")


@row(unit="ns", better="lower", target=0.95)
def cuda_replay():
    return both_sides("replay")


@row(unit="GB/s", better="higher", target=0.95)
def cuda_copy():
    return both_sides("copy")


@row(unit="ns", better="lower", target=3, rounds=3)
def cuda_alloc():
    return both_sides("alloc")
