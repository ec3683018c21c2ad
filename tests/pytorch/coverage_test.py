"""How much of PyTorch runs: the ledger of overloads, and `tenon-torch-check` on our own plugins."""

import json
import sys
from pathlib import Path

import pytest
import torch
from conftest import BUILD

LINES = (Path(__file__).parent / "missing.txt").read_text().splitlines()
MISSING = {f"aten::{name}" for line in LINES if not line.startswith("#") for name in line.split()}
GENERAL = "npusim:0,operators=general"
LONG = pytest.mark.long


def has(name, *keys):
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys)


def test_each_overload_is_registered_or_listed_as_missing():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    composite = ("CompositeImplicitAutograd", "CompositeExplicitAutograd")
    needed = {name for name in names if has(name, "CPU") and not has(name, *composite)}
    registered = {name for name in names if has(name, "PrivateUse1")}
    assert len(needed) > 1000
    assert sorted(needed - registered - MISSING) == []
    assert sorted(registered & MISSING) == []


@pytest.fixture
def check(command):
    def run(*words, **settings):
        words = [sys.executable, "-m", "tenon.check", "--json", *words]
        return json.loads(command(*words, OMP_NUM_THREADS=1, **settings).stdout)

    return run


@pytest.mark.parametrize(
    ("device", "names"),
    [
        (GENERAL, []),
        ("cpu", ["llama", "resnet"]),
        ("npusim:0", ["whisper", "unet"]),
        pytest.param("cpu", [], marks=LONG),
        pytest.param("npusim:0", [], marks=LONG),
        pytest.param(f"{GENERAL},one_node_maps=1,f64=0", [], marks=LONG),
    ],
)
def test_models_are_right_with_no_fallback(check, device, names):
    found = check(device, "--only", "models", *names, TENON_FALLBACK="error")["models"]
    assert found["native"] == found["total"] == (len(names) or 26)


@pytest.mark.parametrize(
    ("device", "names"),
    [
        ("npusim:0", ["gpt2"]),
        pytest.param("cpu", [], marks=LONG),
        pytest.param("npusim:0", [], marks=LONG),
    ],
)
def test_compiled_models_are_right_with_no_fallback(check, device, names):
    found = check(device, "--only", "models", "--compile", *names, TENON_FALLBACK="error")
    assert found["models"]["native"] == found["models"]["total"] == (len(names) or 26)


@LONG
@pytest.mark.parametrize(
    ("plugin", "names"), [("opencl", []), ("vulkan", []), ("cuda", ["llama", "resnet", "t5"])]
)
def test_models_are_right_on_the_gpu_kernels(check, plugin, names):
    """Unless there is a GPU, OpenCL is PoCL and Vulkan is lavapipe. CUDA is the stand-in driver."""
    if not (BUILD / f"lib/tenon/plugins/libtenon_{plugin}.so").exists():
        pytest.skip(f"this build has no {plugin}")
    settings = {"TENON_FALLBACK": "error", "XDG_CACHE_HOME": BUILD / "tests/cache"}
    settings["LD_LIBRARY_PATH"] = BUILD / "tests/stand_in"
    found = check(f"{plugin}:0", "--only", "models", "--timeout", 3600, *names, **settings)
    assert found["models"]["native"] == found["models"]["total"] == (len(names) or 26)


@pytest.mark.parametrize("names", [["gpt2", "resnet"], pytest.param([], marks=LONG)])
def test_models_are_right_on_a_plugin_with_no_kernels(check, names):
    found = check("minimal", "--only", "models", *names)["models"]
    assert (found["right"], found["native"]) == (len(names) or 26, 0)


def test_every_tenth_operator_is_right(check):
    found = check("cpu", "--only", "operators", "--every", 10, "--right", 97, "--native", 75)
    assert all("sparse" in name for name in found["operators"]["wrong"])


@LONG
@pytest.mark.parametrize(
    "options",
    [
        ["--native", 78],
        *(["--form", form] for form in ("inplace", "out", "gradient", "errors")),
        *(["--dtype", dtype, "--right", 97] for dtype in ("bfloat16", "int64")),
    ],
)
def test_operators_are_right(check, options):
    assert check("cpu", "--only", "operators", *options)["operators"]["total"] > 100


def test_the_check_finds_a_wrong_kernel_and_survives_a_crash(python):
    done = python(
        """
        import os, sys, tenon, torch
        from tenon.check.__main__ import main
        aten = torch.ops.aten
        tenon.implements(aten.silu.default, plugin="cpu")(lambda x: x * x.sigmoid() * 1.02)
        tenon.implements(aten.cosh.default, plugin="cpu")(lambda x: os.abort())
        sys.argv[1:] = "cpu llama bert cosh nn.functional.silu tanh linalg.det".split()
        sys.exit(main())
        """,
        status=1,
    )
    assert "Models: 1 of 2 are right" in done.stdout and "Wrong: llama" in done.stdout
    assert "Operators: 2 of 4 are right (50.0%), and 1 are native" in done.stdout
    assert "crashed with status -6" in done.stdout and "CPU: linalg.det" in done.stdout
