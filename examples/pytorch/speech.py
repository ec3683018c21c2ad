"""What the two speech scripts share: their options, their data, and a run of `Trainer`."""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

import soundfile
import soxr
import tenon
import transformers

RATE = 16_000
READING = Path("/usr/share/pocketsphinx/test/data/librivox")  # Debian's pocketsphinx-testdata
WARM_UP_STEPS = 2


def options(description: str | None, model: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", required=True, help="a folder for the model")
    parser.add_argument("--manifest", type=Path, help="JSON Lines with `audio` and `text`")
    parser.add_argument("--model", default=model)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--learning-rate", type=float, default=1e-5)
    parser.add_argument("--no-dropout", action="store_true", help="and no masking")
    parser.add_argument("--cpu", action="store_true", help="run on PyTorch's CPU, to compare")
    return parser


def _rows(manifest: Path | None) -> list[tuple[Path, str]]:
    if manifest is None:
        found = re.findall(r"<s> (.*) </s> \((.*)\)", (READING / "transcription").read_text())
        return [(READING / f"{name}.wav", text) for text, name in found]
    lines = manifest.read_text(encoding="utf-8-sig").split("\n")
    rows = [json.loads(line) for line in lines if line.strip()]
    return [(manifest.parent / row["audio"], row["text"]) for row in rows]


def clips(manifest: Path | None) -> tuple[list[Any], list[str]]:
    """The sounds, as one channel at 16 kHz, and their texts."""
    try:
        rows = _rows(manifest)
        read = [soundfile.read(path, dtype="float32", always_2d=True) for path, _ in rows]
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        sys.exit(f"cannot read the clips of {manifest or READING}: {error!r}")
    sounds = [soxr.resample(samples.mean(axis=1), rate, RATE) for samples, rate in read]
    return sounds, [text for _, text in rows]


def model_settings(given: argparse.Namespace) -> Any:
    config = transformers.AutoConfig.from_pretrained(given.model)
    for name in config.to_dict() if given.no_dropout else ():
        if re.search("dropout$|layerdrop$|^mask_.*_prob$", name):
            setattr(config, name, 0.0)
    return config


def padded_labels(tokenized: Any) -> Any:
    return tokenized.input_ids.masked_fill(tokenized.attention_mask == 0, -100)


class EndWarmUp(transformers.TrainerCallback):  # type: ignore[misc]
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == WARM_UP_STEPS:
            tenon.end_warmup()


def train(given: argparse.Namespace, model: Any, processor: Any, columns: dict[str, Any]) -> None:
    """Every row has been padded to one shape, so a device compiles only in the first steps."""
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    arguments = transformers.TrainingArguments(
        given.out,
        max_steps=given.steps,
        per_device_train_batch_size=min(given.batch, len(rows)),
        learning_rate=given.learning_rate,
        dataloader_drop_last=True,
        logging_steps=1,
        save_strategy="no",
        use_cpu=given.cpu,
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        transformers.default_data_collator,
        rows,
        processing_class=processor,
        callbacks=[] if given.cpu else [EndWarmUp],
    )
    trainer.train()
    trainer.save_model()
    trainer.save_state()
