"""Replaying graphs, and a language model that does."""

from harness import Failure, Skip, libtorch, peer_python, program, python, row, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DOWNLOAD = f"""
from huggingface_hub import snapshot_download
print(snapshot_download("{MODEL}", allow_patterns=["*.json", "model.safetensors"]))
"""


@row(unit="ns", better="lower", target=15)
def replay():
    return program("graph", "replay"), libtorch("runtime", "launch")


@row(unit="tokens/s", better="higher", target=2, rounds=3)
def decode():
    interpreter = peer_python()
    try:
        folder = run(interpreter, "-c", DOWNLOAD).strip()
    except Failure as failure:
        raise Skip(f"{MODEL} cannot be downloaded") from failure
    return program("graph", "decode"), python("decode", folder)
