"""A script's own marks in a profile, and the steps that are marked for it."""

import contextlib
import os
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ._native import C

# It is so from the start, though the recording may begin later.
IS_PROFILED = "TENON_TRACE_DIR" in os.environ

_marks_own_steps = False
_stepping: "weakref.ref[torch.optim.Optimizer] | None" = None


@contextlib.contextmanager
def span(name: str) -> Iterator[None]:
    """Names what this thread does, in a profile."""
    opened = C.Span()
    opened.begin(name)
    try:
        yield
    finally:
        opened.end()


def mark_step() -> None:
    """In a profile, a step lasts from one mark to the next."""
    global _marks_own_steps
    _marks_own_steps = True
    C.mark_step()


def counter(name: str, value: float) -> None:
    """Adds a point to a curve of the profile, such as the loss."""
    C.counter(name, value)


def _after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    global _stepping
    if torch.compiler.is_compiling() or _marks_own_steps:
        return
    if _stepping is None or _stepping() is None:
        _stepping = weakref.ref(optimizer)
    if _stepping() is optimizer:
        C.mark_step()


def register() -> None:
    C.prepare_origins([os.path.dirname(file) + os.sep for file in (torch.__file__, __file__)])
    if IS_PROFILED:
        register_optimizer_step_post_hook(_after_step)
