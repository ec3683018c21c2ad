"""PyTorch programs on Tenon's `cpu`, beside the same programs on PyTorch's CPU."""

import json
import re

from harness import BUILD, HERE, build, model_folder, row, run


def both(*arguments):
    build("tenon_python")
    python = re.search(r"^Python_EXECUTABLE:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)
    command = [python[1], HERE / "peers/pytorch.py"]
    settings = {"PYTHONPATH": str(BUILD / "python"), "TENON_DEVICE": "cpu:0"}

    def on(device, env):
        return lambda: json.loads(run(*command, device, *arguments, env=env).splitlines()[-1])

    return on("tenon", settings), on("cpu", None)


@row(unit="ns", better="lower", target=0.85)
def torch_launch():
    return both("launch")


@row(unit="ms", better="lower", target=1.0, rounds=3)
def torch_eager():
    folder = model_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    return both("bert", "resnet", "generate", "wav2vec2", "--model", folder)


@row(unit="MiB", better="lower", target=1.0, rounds=1)
def torch_memory():
    return both("memory")
