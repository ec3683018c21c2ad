"""The tests' own process has both devices of the simulator, and forbids nothing."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

for name in [name for name in os.environ if name.startswith("TENON_") and "PYTHON" not in name]:
    del os.environ[name]

import pytest  # noqa: E402
import tenon  # noqa: E402
import torch  # noqa: E402

tenon.use("npusim,memory=2GiB")
BUILD = Path(tenon.__file__).parents[2]


def pytest_configure(config):
    config.addinivalue_line("markers", "long: run only by tests/run --long")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def command(tmp_path):
    """Runs a program in an empty folder. Keywords are added to its environment."""

    def run(*words, status=0, **settings):
        plugins = {"TENON_PLUGIN_PATH": str(BUILD / "tests/plugins")}
        environment = os.environ | plugins | {name: str(each) for name, each in settings.items()}
        done = subprocess.run(
            [str(word) for word in words],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout[-4000:] + done.stderr[-4000:]
        return done

    return run


@pytest.fixture
def python(command, tmp_path):
    """Runs a script in a process of its own. `before` are the interpreter's arguments."""

    def run(script, *, before=(), **settings):
        (tmp_path / "script.py").write_text(textwrap.dedent(script))
        return command(sys.executable, *before, "script.py", **settings)

    return run


@pytest.fixture
def check(command):
    """Runs `tenon-torch-check`, and returns its report."""

    def run(*words, **settings):
        # Compiling one model takes minutes on a busy machine, which is not a hang.
        words = [sys.executable, "-m", "tenon.check", "--json", "--timeout", 3600, *words]
        return json.loads(command(*words, OMP_NUM_THREADS=1, **settings).stdout)

    return run
