"""The speech models, and the memory that the large examples hold."""

import json
import tempfile
from pathlib import Path

from harness import BUILD, Skip, build, model_folder, program, python, row, run

WAV2VEC2, WHISPER = "facebook/wav2vec2-base-960h", "openai/whisper-tiny"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
LIBRIVOX = Path("/usr/share/pocketsphinx/test/data/librivox")


def clips():
    if not LIBRIVOX.exists():
        raise Skip("it needs the package pocketsphinx-testdata")
    return sorted(LIBRIVOX.glob("*.wav"))


def beside_transformers(name, model):
    peer = python("speech", name, model_folder(model), clips()[0])
    nanoseconds = program("speech", name)
    return lambda: nanoseconds()[""] / 1e9, peer


@row(unit="s", better="lower", target=1.1, rounds=3)
def wav2vec2():
    return beside_transformers("wav2vec2", WAV2VEC2)


@row(unit="s", better="lower", target=1.3, rounds=3)
def whisper_step():
    return beside_transformers("whisper_step", WHISPER)


def memory_reports(folder):
    """The JSON report of each example that can hold over 256 MiB."""
    manifest = folder / "clips.csv"
    manifest.write_text("audio,text\n" + "".join(f"{clip},a few words\n" for clip in clips()))
    commands = {"generate": ["tenon-generate", "--model", model_folder(SMOLLM), "--prompt", "Once"]}
    for name, model in (("wav2vec2", WAV2VEC2), ("whisper", WHISPER)):
        chosen = ["--model", model_folder(model)]
        training = ["--data", manifest, "--steps", 2, "--out", folder / name]
        commands[f"transcribe {name}"] = ["tenon-speech", "transcribe", *chosen, *clips()]
        commands[f"finetune {name}"] = ["tenon-speech", "finetune", *chosen, *training]
    for case, (tool, *arguments) in commands.items():
        yield case, json.loads(run(BUILD / "bin" / tool, *arguments, "--device", "cpu:0", "--json"))


@row(unit="live/held", better="higher", target=0.9, rounds=1)
def footprint():
    build("tenon-speech", "tenon-generate", "tenon_plugin_cpu")
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        shares = {
            case: report["peak_live_bytes"] / report["peak_reserved_bytes"]
            for case, report in memory_reports(Path(folder))
            if report["peak_reserved_bytes"] > 256 << 20
        }
    return lambda: shares, lambda: dict.fromkeys(shares, 1)
