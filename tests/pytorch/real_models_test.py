"""Published weights, and real speech."""

import json
import sys
from pathlib import Path

import pytest
import torch
from tiny import assert_close

pytestmark = pytest.mark.long

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/pytorch"
TEXT = "translate English to German: The capital of France is Paris."


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("ImageClassification", "microsoft/resnet-50"),
        ("MaskedLM", "google-bert/bert-base-uncased"),
        ("Seq2SeqLM", "google-t5/t5-small"),
        ("SpeechSeq2Seq", "openai/whisper-tiny"),
        ("CausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ],
)
def test_real_weights_give_the_cpus_outputs(python, kind, name):
    python(
        f"""
        import sys, tenon, torch, transformers as hf
        sys.path.append({str(EXAMPLES)!r})
        import speech

        torch.manual_seed(0)
        model = hf.AutoModelFor{kind}.from_pretrained({name!r}, dtype=torch.float32)
        if "Image" in {kind!r}:
            inputs = dict(pixel_values=torch.randn(2, 3, 224, 224))
        elif "Speech" in {kind!r}:
            hear = hf.AutoFeatureExtractor.from_pretrained({name!r})
            inputs = hear(speech.clips(None)[0][:2], sampling_rate=16000, return_tensors="pt")
        else:
            inputs = hf.AutoTokenizer.from_pretrained({name!r})({TEXT!r}, return_tensors="pt")

        @torch.no_grad()
        def run(device):
            given = {{key: value.to(device) for key, value in inputs.items()}}
            if not model.to(device).can_generate():
                return [model(**given).logits.cpu()]
            tokens = model.generate(**given, max_new_tokens=24, do_sample=False)
            if model.config.is_encoder_decoder:
                return [tokens.cpu(), model(**given, decoder_input_ids=tokens).logits.cpu()]
            return [tokens.cpu(), model(tokens).logits.cpu()]

        *tokens, logits = run("cpu")
        *our_tokens, our_logits = run("tenon")
        assert all(map(torch.equal, tokens, our_tokens))
        assert (our_logits - logits).abs().max() < 1e-4 * logits.abs().max()
        """,
        TENON_FALLBACK="error",
    )


@pytest.mark.parametrize("model", ["wav2vec2", "whisper"])
def test_a_speech_script_follows_the_cpu_and_stops_compiling(command, tmp_path, model):
    def losses(out, *options, **settings):
        script = [sys.executable, EXAMPLES / f"finetune_{model}.py", "--steps", 6, "--no-dropout"]
        command(*script, "--out", out, *options, **settings)
        history = json.loads((tmp_path / out / "trainer_state.json").read_text())["log_history"]
        return torch.tensor([each["loss"] for each in history if "loss" in each])

    strict = {"TENON_FALLBACK": "error", "TENON_RECOMPILE": "error"}
    ours = losses("ours", TENON_DEVICE="npusim:0,memory=8GiB", **strict)
    assert len(ours) == 6
    assert_close(ours, losses("theirs", "--cpu"), 1e-3)


def test_the_language_example_learns(command, tmp_path):
    (tmp_path / "text").write_text("Tenon joins a mortise, and a mortise holds a tenon. " * 40)
    output = command(sys.executable, EXAMPLES / "finetune.py", "--text", "text", "--steps", 10)
    first, last = (float(line.split()[-1]) for line in output.stdout.splitlines())
    assert last < first
