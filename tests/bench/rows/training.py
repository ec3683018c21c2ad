"""The loader and the fused head."""

import json

from harness import BUILD, build, program, python, row, run


@row(unit="ms", better="lower", target=0.9, rounds=3)
def overlap():
    build("bench_training")
    command = [BUILD / "tests/bin/bench_training", "--benchmark_filter=^overlap"]
    unread = {"together": [], "alone": []}

    def read(side):
        if not unread[side]:
            result = json.loads(run(*command, "--benchmark_format=json"))["benchmarks"][0]
            for name, values in unread.items():
                values.append(result[name])
        return unread[side].pop()

    return lambda: read("together"), lambda: read("alone")


@row(unit="s", better="lower", target=1.3, rounds=3)
def head_time():
    return program("training", "head_time"), python("head", "time")


@row(unit="MiB", better="lower", target=15, rounds=1)
def head_memory():
    return program("training", "head_memory"), python("head", "memory")
