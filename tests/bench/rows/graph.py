"""Replaying graphs, and a language model that does."""

from harness import libtorch, model_folder, program, python, row


@row(unit="ns", better="lower", target=15)
def replay():
    return program("runtime", "replay"), libtorch("runtime", "launch")


@row(unit="ns", better="lower", target=12)
def replay_mixed():
    return program("runtime", "replay_mixed"), libtorch("runtime", "launch_mixed")


@row(unit="tokens/s", better="higher", target=2.5, rounds=3)
def decode():
    folder = model_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    return program("graph", "decode"), python("decode", folder)
