"""`tenon-prof` on scripts, and `torch.profiler` on the device."""

import json
import sys
from pathlib import Path

import pytest
import torch
from conftest import BUILD
from torch.profiler import ProfilerActivity, profile

SLOW = Path(__file__).resolve().parents[2] / "examples/pytorch/slow.py"

TRAINING = """import tenon, torch
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(8, 24)
    def forward(self, x):
        y = self.up(x)
        return y.softmax(1)[:, :8]
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([Block(), Block()])
    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x
model = Model().to("tenon")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model = WRAP(model)
for _ in range(5):
    model(torch.randn(4, 8, device="tenon")).square().sum().backward()
    optimizer.step()
"""


@pytest.fixture
def report(command, tmp_path):
    def of(*words, script=None):
        if script:
            (tmp_path / "train.py").write_text(script)
        profiler = BUILD / "bin/tenon-prof"
        command(profiler, "record", "-o", "trace", "--", sys.executable, *words, TENON_DEVICE="cpu")
        return json.loads(command(profiler, "report", "trace", "--json").stdout)

    return of


def places(report):
    return {" > ".join(each["place"]) for each in report["places"]}


def test_kernels_have_their_module_line_and_operator_in_both_passes(report):
    made = report("train.py", script=TRAINING.replace("WRAP", ""))
    assert {
        "Model > layers.1 > up > train.py:7 > aten::addmm",
        "Model > layers.0 > train.py:8 > aten::_softmax",
        "backward > Model > layers.1 > up > train.py:7 > aten::mm",
        "backward > Model > layers.0 > train.py:8 > aten::_softmax_backward_data",
        "train.py:21 > aten::sum",
    } <= places(made)
    assert any(each.startswith("SGD.step > train.py:22 > ") for each in places(made))
    assert {"aten::addmm", "aten::_softmax"} <= {each["name"] for each in made["operators"]}
    assert made["steps"]["count"] == 4  # from the end of the first update


def test_compiled_kernels_have_their_module_and_line(report):
    found = places(report("train.py", script=TRAINING.replace("WRAP", "torch.compile")))
    for start, operator in (("", "aten::addmm"), ("backward", "aten::mm")):
        end = f"layers.1 > up > train.py:7 > {operator}"
        assert any(each.startswith(start) and each.endswith(end) for each in found), found


def test_odd_modules_run_and_two_optimizers_with_closures_make_one_step(report):
    script = """import dataclasses, tenon, torch
@dataclasses.dataclass
class Unhashable(torch.nn.Module):
    def __post_init__(self):
        super().__init__()
    def forward(self, x):
        return x * 2
weights = [torch.ones(4, device="tenon", requires_grad=True) for _ in range(2)]
optimizers = [torch.optim.SGD([each], lr=0.1) for each in weights]
for _ in range(4):
    for weight, optimizer in zip(weights, optimizers):
        optimizer.step(lambda: (Unhashable()(weight) + 1).sum().backward())
"""
    made = report("train.py", script=script)
    assert made["steps"]["count"] == 3
    assert any("Unhashable > train.py:7" in each for each in places(made))


@pytest.mark.long
def test_a_rank_is_late_for_a_barrier_too(report):
    script = """import tenon, torch
torch.distributed.init_process_group()
x = torch.ones(1024, 1024, device="tenon")
for _ in range(20):
    tenon.mark_step()
    if torch.distributed.get_rank() == 0:
        (x.add_(1) @ x).cpu()
    torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""
    ranks = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    first = report(*ranks, "train.py", script=script)["findings"][0]
    assert first["kind"] == "late_rank" and "rank 0" in first["title"]


def test_a_scripts_own_marks_and_its_fallbacks(report):
    script = """import tenon, torch
for _ in range(3):
    tenon.mark_step()
    with tenon.span("my layer"):
        torch.linalg.inv(torch.eye(5, device="tenon"))
"""
    made = report("train.py", script=script)
    assert made["steps"]["count"] == 2
    assert any(each.startswith("my layer > train.py:5") for each in places(made))
    [missing] = made["work_list"]
    assert "inv" in missing["name"] and "[5,5]" in missing["shapes"] and missing["count"] == 3


@pytest.mark.parametrize(
    "kind",
    [
        "repeated_work",
        pytest.param("unfused_chain", marks=pytest.mark.long),
        pytest.param("late_rank", marks=pytest.mark.long),
    ],
)
def test_a_slow_script_leads_with_its_finding_and_its_mended_form_has_none(report, kind):
    ranks = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    words = [*(ranks if kind == "late_rank" else []), SLOW, kind]
    first = report(*words)["findings"][0]
    assert first["kind"] == kind
    assert kind == "late_rank" or any(each.startswith("slow.py:") for each in first["place"])
    assert kind not in [each["kind"] for each in report(*words, "--mended")["findings"]]


def test_pytorchs_profiler_shows_the_kernels_of_each_operator(tmp_path):
    x = torch.ones(64, 64, device="tenon")
    for _ in range(2):
        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]) as taken:
            (x @ x).relu()
        kernels = {each.name: [k.name for k in each.kernels] for each in taken.events()}
        assert len(kernels["aten::mm"]) == 1 and len(kernels["aten::relu"]) == 1
        [product] = [each for each in taken.key_averages() if each.key == "aten::mm"]
        assert product.device_time_total > 0
    taken.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len([each for each in events if each.get("cat") == "kernel"]) == 2
