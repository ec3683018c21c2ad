"""What a benchmark row is made of. Each module in rows/ declares its rows like this:

    @row(unit="ns", better="lower", target=3)
    def launch():
        return program("runtime", "launch"), libtorch("runtime", "launch")

The function's name is the row's. It prepares two measures, Tenon's and the peer's. A measure is
any callable that runs once, in a process of its own, and returns a number, or a number for each
case in a dict. A function that has to clean up afterwards yields the two instead.
"""

import contextlib
import hashlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD = ROOT / "build"
CACHE = ROOT / ".cache"
# A bundle from tests/gpu/run has its programs, and nothing to build them with.
IN_BUNDLE = (BUILD / "lib/bundled").exists()

# The environment for a peer that cannot write into an existing tensor. With it PyTorch reuses freed
# memory, and so pays for no page faults.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 31)}

Measure = Callable[[], float | dict[str, float]]


class Skip(Exception):
    """The row cannot be measured on this machine."""


class Failure(Exception):
    """A build or a measurement went wrong."""


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    better: str
    target: float
    rounds: int
    prepare: Callable[[], contextlib.AbstractContextManager[tuple[Measure, Measure]]]


ROWS: dict[str, Row] = {}


def row(*, unit: str, better: str, target: float, rounds: int = 5) -> Callable:
    """Declares a row. `better` is "lower" or "higher", and `target` the ratio to reach."""

    def declare(function: Callable) -> Callable:
        name = function.__name__
        if better not in ("lower", "higher") or name in ROWS:
            raise ValueError(f"the row {name} is declared twice, or has a bad `better`")

        def prepare() -> contextlib.AbstractContextManager:
            if inspect.isgeneratorfunction(function):
                return contextlib.contextmanager(function)()
            return contextlib.nullcontext(function())

        ROWS[name] = Row(name, unit, better, target, rounds, prepare)
        return function

    return declare


def say(text: str) -> None:
    """Writes a line to stderr, over the progress line if there is one."""
    print("\r\033[K" * sys.stderr.isatty() + text, file=sys.stderr, flush=True)


def run(*words: object, env: dict[str, str] | None = None) -> str:
    """Runs a command to its end, with `env` added to the environment, and returns its stdout."""
    command = [str(word) for word in words]
    try:
        result = subprocess.run(
            command,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise Failure(f"cannot run {command[0]}: {error.strerror}") from error
    if result.returncode != 0:
        output = (result.stdout[-2000:] + result.stderr[-2000:]).strip()
        raise Failure(f"{' '.join(command)} ended with status {result.returncode}:\n{output}")
    return result.stdout


@cache
def known_targets() -> set[str]:
    if not (BUILD / "build.ninja").exists():
        say("configuring build/")
        run("cmake", "-S", ROOT, "--preset", "default")
    run("ninja", "-C", BUILD, "build.ninja")
    listing = run("ninja", "-C", BUILD, "-t", "targets", "all")
    return {line.partition(":")[0] for line in listing.splitlines()}


@cache
def build(*targets: str) -> None:
    """Builds CMake targets, and skips the row if one was left out of this build."""
    if IN_BUNDLE:
        return
    for target in targets:
        if target not in known_targets():
            raise Skip(f"{target} is not part of this build")
    say(f"building {' '.join(targets)}")
    run("ninja", "-C", BUILD, *targets)


def google_benchmark(path: Path, name: str, env: dict[str, str] | None = None) -> Measure:
    def measure() -> dict[str, float]:
        output = run(path, f"--benchmark_filter=^{name}(/|$)", "--benchmark_format=json", env=env)
        cases = {}
        for result in json.loads(output or "{}").get("benchmarks", []):
            if result.get("error_occurred"):
                raise Failure(f"{result['name']}: {result['error_message']}")
            settings = r"/((real|manual|process)_time|(iterations|repeats|min_time):[\d.]+)"
            case = re.sub(settings, "", result["name"])[len(name) + 1 :]
            nanoseconds = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}[result["time_unit"]]
            cases[case] = result.get("result", result["real_time"] * nanoseconds)
        if not cases:
            raise Failure(f"{path.name} has no benchmark named {name}")
        return cases

    return measure


def program(source: str, name: str, env: dict[str, str] | None = None) -> Measure:
    """The Google Benchmarks called `name`, or `name`/CASE, in programs/`source`.cpp.

    Each gives its counter "result" if it sets one, and else wall nanoseconds per iteration.
    """
    build(f"bench_{source}")
    return google_benchmark(BUILD / "tests/bin" / f"bench_{source}", name, env)


@cache
def peer_python() -> Path:
    """A Python with torch, transformers and safetensors, installed on first use."""
    if chosen := os.environ.get("TENON_BENCH_PYTHON"):
        return Path(chosen)
    folder = CACHE / "peers"
    interpreter, finished = folder / "bin/python", folder / "installed"
    if not finished.exists():
        say(f"installing the peers into {folder}; this takes minutes, once")
        shutil.rmtree(folder, ignore_errors=True)
        others = ["transformers", "safetensors", "sentencepiece", "numpy"]
        # pip's usual torch runs on the CPU too, but brings gigabytes of GPU libraries.
        if shutil.which("micromamba"):
            create = ["micromamba", "create", "--yes", "--channel", "conda-forge", "--prefix"]
            run(*create, folder, "python=3.12", "pytorch-cpu", *others)
        else:
            run(sys.executable, "-m", "venv", folder)
            run(interpreter, "-m", "pip", "install", "torch", *others)
        finished.touch()
    return interpreter


def model_folder(name: str) -> str:
    """A Hugging Face model, downloaded on first use. Skips the row if it cannot be had."""
    code = "import sys, huggingface_hub as hub; print(hub.snapshot_download(sys.argv[1], "
    code += "allow_patterns=['*.json', 'model.safetensors']))"
    interpreter = peer_python()
    try:
        return run(interpreter, "-c", code, name).strip()
    except Failure as failure:
        raise Skip(f"{name} cannot be downloaded") from failure


def python(script: str, *arguments: object, env: dict[str, str] | None = None) -> Measure:
    """peers/`script`.py, whose last line of output is the measure's value as JSON."""
    command = [peer_python(), HERE / "peers" / f"{script}.py", *arguments]
    return lambda: json.loads(run(*command, env=env).splitlines()[-1])


def backend_python() -> str:
    """The Python that Tenon's backend for PyTorch is built for."""
    build("tenon_python")
    if IN_BUNDLE:
        if not (BUILD / "python/tenon").exists():
            raise Skip("this bundle has no backend for PyTorch")
        return sys.executable
    settings = (BUILD / "CMakeCache.txt").read_text()
    return re.search(r"^Python_EXECUTABLE:\w+=(.*)", settings, re.M)[1]


def torch_programs(
    kind: str,
    script: str,
    *arguments: object,
    env: dict[str, str] | None = None,
    under: tuple[object, ...] = (),
) -> tuple[Measure, Measure]:
    """peers/`script`.py on Tenon's device of that kind, and on PyTorch's own."""
    build(f"tenon_plugin_{kind}")
    command = [*under, backend_python(), HERE / "peers" / f"{script}.py"]

    def on(device: str, own: dict[str, str]) -> Measure:
        added = own | (env or {})
        return lambda: json.loads(run(*command, device, *arguments, env=added).splitlines()[-1])

    settings = {"PYTHONPATH": str(BUILD / "python"), "TENON_DEVICE": f"{kind}:0"}
    return on("tenon", settings), on(kind, {})


@cache
def libtorch_program(source: str) -> Path:
    find = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    torch = Path(run(peer_python(), "-c", find).strip())
    path = HERE / "peers" / f"{source}.cpp"
    inputs = [path, torch / "version.py", *sorted(HERE.glob("*.hpp"))]
    key = hashlib.sha256(b"".join([bytes(torch), *(each.read_bytes() for each in inputs)]))
    executable = CACHE / "bench" / f"{source}-{key.hexdigest()[:16]}"
    if not executable.exists():
        say(f"compiling peers/{path.name} against libtorch")
        executable.parent.mkdir(parents=True, exist_ok=True)
        unfinished = executable.with_suffix(f".{os.getpid()}")
        libraries = (torch / "lib/libtorch_cpu.so").resolve().parent
        flags = ["-std=c++20", "-O3", "-DNDEBUG", f"-I{HERE}", "-isystem", torch / "include"]
        flags += ["-idirafter", libraries.parent / "include"]  # where conda keeps the headers
        # An RPATH, unlike a RUNPATH, also gives libtorch the C++ library that it came with.
        flags += [f"-L{libraries}", f"-Wl,--disable-new-dtags,-rpath,{libraries}"]
        flags += ["-ltorch_cpu", "-lc10", "-lbenchmark_main", "-lbenchmark"]
        run(os.environ.get("CXX", "c++"), path, *flags, "-o", unfinished)
        unfinished.rename(executable)
    return executable


def libtorch(source: str, name: str) -> Measure:
    """Like `program`, for peers/`source`.cpp, which is compiled against libtorch."""
    return google_benchmark(libtorch_program(source), name)
