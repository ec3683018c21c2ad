"""PyTorch on any Tenon plugin: after `import tenon`, `model.to("tenon")` runs a model there."""

from . import _setup
from .buckets import Buckets
from .checkpoints import CheckpointFolder, PendingSave, load, save, save_in_background
from .compiler.captured import GraphRecord, graphs
from .head import fused_head
from .profiling import counter, mark_step, span
from .runtime import at_most, configure, end_warmup, statistics, use
from .sharing import from_dlpack
from .vendors import call, implements

__all__ = [
    "Buckets",
    "CheckpointFolder",
    "GraphRecord",
    "PendingSave",
    "at_most",
    "call",
    "configure",
    "counter",
    "end_warmup",
    "from_dlpack",
    "fused_head",
    "graphs",
    "implements",
    "load",
    "mark_step",
    "save",
    "save_in_background",
    "span",
    "statistics",
    "use",
]

_setup.register()
