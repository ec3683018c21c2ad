"""PyTorch programs on Tenon's `cpu`, beside the same programs on PyTorch's CPU."""

import tempfile

from harness import model_folder, row, torch_programs


def both(*arguments):
    return torch_programs("cpu", "torch_models", *arguments)


def fastest(*measures):
    def measure():
        results = [each() for each in measures]
        return {case: min(each[case] for each in results) for case in results[0]}

    return measure


def compiled_beside_the_faster(*cases):
    ours, inductor = both(*cases, "--compile")
    return ours, fastest(inductor, both(*cases)[1])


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


@row(unit="ms", better="lower", target=1.1, rounds=1)
def torch_compiled():
    return compiled_beside_the_faster("bert", "resnet")


@row(unit="ms", better="lower", target=2.5, rounds=3)
def torch_small_step():
    return compiled_beside_the_faster("small_llama")


@row(unit="ms", better="lower", target=3, rounds=1)
def torch_first_step():
    def alone(side, case):
        with tempfile.TemporaryDirectory() as empty:
            # Inductor keeps its precompiled headers under TMPDIR.
            caches = {"TORCHINDUCTOR_CACHE_DIR": empty, "TMPDIR": empty}
            sides = torch_programs("cpu", "torch_models", case, "--compile", "--first", env=caches)
            return sides[side]()

    return [
        lambda side=side: alone(side, "small_llama") | alone(side, "resnet") | alone(side, "bert")
        for side in (0, 1)
    ]


@row(unit="ms", better="lower", target=2, rounds=1)
def torch_decode():
    case = "generate", "--model", model_folder("HuggingFaceTB/SmolLM2-135M-Instruct"), "--dtype"
    peers = (both(*case, dtype)[1] for dtype in ("float32", "bfloat16"))
    return both(*case, "bfloat16", "--compile")[0], fastest(*peers)
