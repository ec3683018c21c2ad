"""The package as users install it, outside the checkout."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from conftest import BUILD

ROOT = Path(__file__).resolve().parents[2]
TRAIN = """
import sys, torch
assert "tenon" not in sys.modules and torch.accelerator.current_accelerator(True) is None
import tenon
assert tenon.__file__.startswith(sys.prefix)
torch.manual_seed(0)
model = torch.nn.Linear(4, 1).to("tenon")
x, optimizer = torch.randn(32, 4, device="tenon"), torch.optim.SGD(model.parameters(), 0.1)
for _ in range(100):
    optimizer.zero_grad()
    loss = (model(x)[:, 0] - x.sum(1)).square().mean()
    loss.backward()
    optimizer.step()
assert loss.item() < 1e-4
"""


@pytest.fixture
def installed(command, tmp_path):
    """Builds a wheel for that Python, installs it beside it, and gives a runner of its programs."""

    def install(python, source):
        # The compiler's cache then has what the checkout's own build has compiled.
        building = {"CMAKE_CXX_COMPILER_LAUNCHER": "ccache", "PYTHONPATH": ""}
        strict = f"--config-settings=cmake.define.TENON_WERROR={os.environ.get('WERROR') or 'OFF'}"
        pip = [python, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", strict]
        command(*pip, "--wheel-dir", "wheels", source, **building)
        (wheel,) = (tmp_path / "wheels").iterdir()
        command(python, "-m", "venv", "venv")
        folders = command(python, "-c", "import site; print(*site.getsitepackages(), sep='\\n')")
        (own,) = tmp_path.glob("venv/lib/python*/site-packages")
        (own / "pytorch.pth").write_text(folders.stdout)

        def run(name, *words, **settings):
            clean = {"PYTHONPATH": "", "TENON_PLUGIN_PATH": ""}
            return command(tmp_path / "venv/bin" / name, *words, **clean, **settings).stdout

        run("pip", "install", "--no-deps", wheel)
        return run, own

    return install


def test_the_wheel_trains_has_its_tools_and_finds_a_vendors_plugin(installed):
    run, packages = installed(sys.executable, ROOT)
    run("python", "-c", TRAIN)
    asked = "import torch; print(torch.tenon.get_device_properties().tenon_name)"
    assert run("python", "-c", asked, TENON_DEVICE="npusim:1") == "npusim:1\n"
    for tool in ("tenon-prof", "tenon-conform", "tenon-torch-check"):
        assert "2." in run(tool, "--version")

    (packages / "chip/plugins").mkdir(parents=True)
    (packages / "chip/__init__.py").write_text("import tenon\nprint(tenon.implements.__name__)")
    shutil.copy(BUILD / "tests/plugins/libtenon_minimal.so", packages / "chip/plugins")
    (packages / "chip-1.dist-info").mkdir()
    (packages / "chip-1.dist-info/METADATA").write_text("Name: chip\nVersion: 1\n")
    (packages / "chip-1.dist-info/entry_points.txt").write_text("[tenon.plugins]\nchip = chip\n")
    assert "minimal:0" in run("tenon", "devices")
    assert run("python", "-c", asked, TENON_DEVICE="minimal") == "implements\nminimal:0\n"


@pytest.mark.long
def test_a_git_url_builds_against_another_pytorch(installed):
    if not (other := os.environ.get("TENON_OTHER_PYTHON")):
        pytest.skip("TENON_OTHER_PYTHON names no Python with another version of PyTorch")
    run, _ = installed(other, f"git+{ROOT.as_uri()}")
    run("python", "-c", TRAIN)
    run("tenon-torch-check", "npusim:0", "--every", "10", "--right", "97", "--native", "75")
