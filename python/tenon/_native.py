"""Loads the compiled backend, once it is known to suit this PyTorch."""

import ctypes
import importlib
import os
from pathlib import Path
from typing import Any

import torch

PACKAGE = Path(__file__).parent


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _load() -> Any:
    built_for = _minor((PACKAGE / "torch_version.txt").read_text())
    if _minor(torch.__version__) != built_for:
        raise ImportError(
            f"torch-tenon was built for PyTorch {built_for}, and this is PyTorch"
            f" {torch.__version__}. Install 'torch=={built_for}.*', or build torch-tenon again with"
            " 'pip install --no-build-isolation --force-reinstall --no-deps'."
        )
    if (other := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise ImportError(f"PyTorch has room for one outside backend, and '{other}' has taken it")
    # libtorch has a oneDNN of its own. If it was loaded with RTLD_GLOBAL, it would lend ours some
    # of its functions.
    ctypes.CDLL(str(PACKAGE / "lib/tenon/plugins/libtenon_cpu.so"), mode=os.RTLD_DEEPBIND)
    torch.utils.rename_privateuse1_backend("tenon")
    return importlib.import_module("tenon._C")


C = _load()
