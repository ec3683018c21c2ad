"""The wheel's entry points. They stand outside the package, whose import takes PyTorch over."""

import importlib
import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path


def autoload() -> None:
    """`import torch` calls this. Tenon takes CUDA's place only if TENON_DEVICE asks for it."""
    if os.environ.get("TENON_DEVICE"):
        importlib.import_module("tenon")


def folders_of(package: str) -> list[str]:
    """Where a package lies, without importing it."""
    spec = importlib.util.find_spec(package)
    return list(spec.submodule_search_locations or ()) if spec else []


def add_vendors_plugins() -> None:
    """Adds the folder `plugins` of each package in the group `tenon.plugins` to the search."""
    folders = [
        os.path.join(folder, "plugins")
        for entry in importlib.metadata.entry_points(group="tenon.plugins")
        for folder in folders_of(entry.module)
    ]
    if folders:
        known = os.environ.get("TENON_PLUGIN_PATH", "").split(":")
        os.environ["TENON_PLUGIN_PATH"] = ":".join(dict.fromkeys(filter(None, known + folders)))


def run_tool() -> None:
    """Becomes the program of the package that has this command's name."""
    add_vendors_plugins()
    name = Path(sys.argv[0]).name
    os.execv(Path(folders_of("tenon")[0], "bin", name), [name, *sys.argv[1:]])
