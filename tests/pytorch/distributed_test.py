"""Two ranks under torchrun, beside one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import assert_close

RANKS = Path(__file__).with_name("ranks.py")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
TWO = [*TORCHRUN, "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", RANKS]
SETTINGS = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def results_in(output):
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize(
    ("device", "jobs"),
    [
        ("npusim", ["trainer", "collectives", "ddp", "fsdp", "head", "norm"]),
        pytest.param("cpu", ["ddp", "compiled_ddp", "fsdp", "trainer"], marks=pytest.mark.long),
    ],
)
def test_two_ranks_give_one_ranks_results(command, device, jobs):
    one, two = (
        results_in(command(*words, *jobs, TENON_DEVICE=device, **SETTINGS).stdout)
        for words in ([sys.executable, RANKS], TWO)
    )
    assert list(two) == jobs
    assert_close(two, one, 1e-3)


def test_a_script_for_cuda_runs_and_may_reduce_at_exit(command, tmp_path):
    (tmp_path / "script.py").write_text("""
import atexit, os, torch, torch.distributed as dist
assert dist.is_nccl_available()
torch.cuda.set_device(rank := int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).cuda(), [rank])
model(torch.full([1], rank + 1.0)).backward()
assert dist.DeviceMesh("cuda", [0, 1]).size() == 2
atexit._run_exitfuncs()
dist.all_reduce(model.module.weight.grad)
print("sum", model.module.weight.grad.item(), flush=True)
dist.destroy_process_group()
""")
    done = command(*TWO[:-1], "-m", "tenon", "script.py", TENON_DEVICE="cpu", **SETTINGS)
    assert done.stdout.count("3.0") == 2


def test_bad_data_on_one_rank_fails_on_all(command):
    assert command(*TWO, "bad_data", TENON_DEVICE="cpu", **SETTINGS).stdout.count("all failed") == 2


@pytest.fixture
def namespaces():
    """Two network namespaces, joined by a cable whose ends are both named `cable`."""
    names = [f"tenon{os.getpid()}-{rank}" for rank in range(2)]

    def ip(line):
        subprocess.run(["ip", *line.split()], check=True, capture_output=True)

    try:
        ip(f"netns add {names[0]}")
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("it needs iproute2, and the right to make network namespaces")
    try:
        ip(f"netns add {names[1]}")
        ip(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
        for rank, name in enumerate(names):
            ip(f"-n {name} address add 192.0.2.{rank + 1}/24 dev cable")
            ip(f"-n {name} link set cable up")
            ip(f"-n {name} link set lo up")
        yield names
    finally:
        for name in names:
            ip(f"netns delete {name}")


@pytest.mark.long
def test_a_job_on_two_machines_fails_with_a_killed_rank_and_resumes(command, namespaces, tmp_path):
    def run(*jobs):
        nodes = [
            subprocess.Popen(
                ["ip", "netns", "exec", name, *TORCHRUN, "--nnodes=2", f"--node-rank={rank}"]
                + ["--master-addr=192.0.2.1", RANKS, *jobs],
                cwd=tmp_path,
                env=os.environ | SETTINGS | {"GLOO_SOCKET_IFNAME": "cable", "TENON_DEVICE": "cpu"},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            for rank, name in enumerate(namespaces)
        ]
        return [(*node.communicate(), node.returncode) for node in nodes]

    jobs = ["ddp", "fsdp", "trainer"]
    expected = results_in(command(sys.executable, RANKS, *jobs, TENON_DEVICE="cpu").stdout)
    (output, errors, status), _ = run(*jobs)
    assert status == 0, errors
    assert_close(results_in(output), expected, 1e-3)

    (_, survivor, status), (_, victim, _) = run("killed")
    assert status == 1 and "RuntimeError" in survivor and "SIGKILL" in victim
    (output, errors, status), _ = run("killed")
    assert status == 0, errors
    assert_close(results_in(output)["killed"], expected["fsdp"][4:], 1e-3)
