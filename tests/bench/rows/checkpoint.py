"""Saving and loading, on the disk that holds the build tree."""

import contextlib
import tempfile

from harness import BUILD, build, program, python, row


@contextlib.contextmanager
def on_disk():
    """A temporary folder, and a function that gives the measures that work in it."""
    build("bench_checkpoint")
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        yield folder, lambda name: program("checkpoint", name, {"BENCH_FOLDER": folder})


@row(unit="GB/s", better="higher", target=2)
def load():
    with on_disk() as (folder, measure):
        measure("write_model")()
        yield measure("load"), python("load", f"{folder}/model.safetensors")


@row(unit="GB/s", better="higher", target=0.9, rounds=15)
def save():
    """Many rounds, since a virtual disk's rate varies several times over between them."""
    with on_disk() as (_, measure):
        yield measure("save"), measure("write_and_fsync")


@row(unit="ns", better="lower", target=0.8, rounds=3)
def save_pause():
    with on_disk() as (_, measure):
        yield measure("save_pause"), measure("one_copy")


@row(unit="ns/tensor", better="lower", target=0.5, rounds=3)
def many_tensors():
    """100,000 tensors beside 10,000: the ratio is 1 if time is linear, and 0.1 if quadratic."""
    with on_disk() as (_, measure):
        yield measure("tensors_100000"), measure("tensors_10000")
