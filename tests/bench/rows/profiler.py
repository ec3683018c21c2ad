"""What recording costs a program, and what a report on a long run takes."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from harness import BUILD, Failure, build, program, python, row, run, torch_programs

TOOL = BUILD / "bin/tenon-prof"


def require_whole(trace):
    if dropped := json.loads(run(TOOL, "report", trace, "--json"))["dropped"]:
        raise Failure(f"{dropped} events were dropped, so the time would be too low")


def recorded(name):
    """A benchmark of programs/profiler.cpp under `tenon-prof record`, with no event dropped."""
    build("tenon-prof", "bench_profiler")

    def measure():
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder) / "trace"
            command = [BUILD / "tests/bin/bench_profiler", "--benchmark_format=json"]
            command.append(f"--benchmark_filter=^{name}/")
            output = run(TOOL, "record", "-o", trace, "--", *command)
            require_whole(trace)
        return json.loads(output)["benchmarks"][0]["result"]

    return measure


@row(unit="ns", better="lower", target=1)
def span():
    return recorded("span"), program("profiler", "two_clock_reads")


@row(unit="ns", better="lower", target=1)
def idle_span():
    """A span when nothing records, beside its limit."""
    return program("profiler", "span"), lambda: 2


@row(unit="ns", better="lower", target=3, rounds=15)
def profiled_launch():
    """Many rounds, since it is a difference of two times that each vary by more than it."""
    with_recording, without = recorded("launch"), program("profiler", "launch")
    return lambda: with_recording() - without()[""], python("profiled_launch")


@row(unit="ms", better="lower", target=1.5, rounds=3)
def torch_profiled():
    """What each profiler adds to a small eager step, with its modules and lines."""
    build("tenon-prof")
    step = "cpu", "torch_models", "small_llama"
    ours, theirs = torch_programs(*step)
    theirs_profiled = torch_programs(*step, "--profile")[1]
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace"
        ours_profiled = torch_programs(*step, under=(TOOL, "record", "-o", trace, "--"))[0]

        def measure():
            added = ours_profiled()["small_llama"] - ours()["small_llama"]
            require_whole(trace)
            return added

        yield measure, lambda: theirs_profiled()["small_llama"] - theirs()["small_llama"]


@row(unit="s, MiB", better="lower", target=1, rounds=1)
def long_report():
    """A report and a page on 10 million events, beside their limits."""
    build("tenon-prof")
    with tempfile.TemporaryDirectory() as folder:
        trace, page = Path(folder) / "trace", Path(folder) / "page.html"
        program("profiler", "write_long_trace", env={"TRACE": str(trace)})()

        def measure():
            start = time.perf_counter()
            command = [TOOL, "report", trace, "--json", "--html", page]
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as tool:
                output = tool.stdout.read()
                _, status, usage = os.wait4(tool.pid, 0)
            if status != 0 or json.loads(output)["events"] != 10_000_000:
                raise Failure("the report failed, or did not see 10 million events")
            return {"seconds": time.perf_counter() - start, "MiB": usage.ru_maxrss / 1024}

        yield measure, lambda: {"seconds": 30, "MiB": 1024}
