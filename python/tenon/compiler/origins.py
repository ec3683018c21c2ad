"""Runs a traced graph so that a profile knows each node's module and line."""

import os
import re
from typing import Any

import torch
from torch.fx import Interpreter, Node

from .._native import C

_TORCH = os.path.dirname(torch.__file__) + os.sep


def _origin(node: Node) -> str:
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    # The innermost is named by the expression that gives it, such as L['self'].layers.3.mlp.
    path, _ = next(reversed(modules.values()), ("", None))
    path = re.sub(r"\._modules\['(\w+)'\]", r".\1", path)
    levels = [each for each in re.split(r"\.(?!\d)", path)[1:] if each != "_orig_mod"]
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    lines = [f"{os.path.basename(file)}:{n}" for file, n in frames if not file.startswith(_TORCH)]
    return "\n".join([*levels, *lines[-1:]]) or "compiled"


class WithOrigins(Interpreter):
    def run_node(self, n: Node) -> Any:
        C.set_node_origin(_origin(n).encode(errors="replace"))
        try:
            return super().run_node(n)
        finally:
            C.set_node_origin("")
