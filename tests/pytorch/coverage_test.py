"""How many of PyTorch's operators run: the ledger of overloads, and `tenon-torch-check`."""

from pathlib import Path

import pytest
import torch

LINES = (Path(__file__).parent / "missing.txt").read_text().splitlines()
MISSING = {f"aten::{name}" for line in LINES if not line.startswith("#") for name in line.split()}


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


def test_every_tenth_operator_is_right(check):
    found = check("cpu", "--only", "operators", "--every", 10, "--right", 97, "--native", 75)
    assert all("sparse" in name for name in found["operators"]["wrong"])


@pytest.mark.long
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
