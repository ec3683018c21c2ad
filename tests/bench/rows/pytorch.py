"""PyTorch programs on Tenon's `cpu`, beside the same programs on PyTorch's CPU."""

from harness import model_folder, row, torch_programs


def both(*arguments):
    return torch_programs("cpu", "pytorch", *arguments)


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
