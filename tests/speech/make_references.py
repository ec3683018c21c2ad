"""Writes data/: two tiny random models, and what transformers computes for them and the real ones.

Needs torch, transformers and tokenizers, Debian's pocketsphinx-testdata, and the two downloads.
"""

import json
import re
import shutil
import tempfile
import wave
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

DATA = Path(__file__).parent / "data"
CLIPS = Path("/usr/share/pocketsphinx/test/data/librivox")
TRAINING_CLIPS = (1, 4)
SPECIAL = ["endoftext", "startoftranscript", "en", "de", "transcribe", "notimestamps"]

GENERATION, TOKENIZER = "generation_config.json", "tokenizer_config.json"
FEATURES = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "do_normalize": False}
# Changed copies of the tiny models: a JSON merge patch for each file, and how the head is stored.
WHISPER_FOLDERS = [
    {GENERATION: {"language": "German"}},
    {GENERATION: {"language": "<|en|>", "forced_decoder_ids": [[1, 259]]}},
    {GENERATION: {"language": "de", "is_multilingual": None}},
    {GENERATION: {"language": "en", "task": "translate", "task_to_id": {"translate": 70}}},
    {GENERATION: {"forced_decoder_ids": [[1, 258], [2, 70], [3, 261], [4, 71]]}},
    {GENERATION: {"forced_decoder_ids": None}},
    {GENERATION: {"forced_decoder_ids": None}, "config.json": {"forced_decoder_ids": [[1, 258]]}},
    {GENERATION: {"forced_decoder_ids": [[1, 261]], "is_multilingual": False, "lang_to_id": None}},
    {GENERATION: {"eos_token_id": [256, 255], "do_sample": True, "temperature": 2.0}},
    {GENERATION: {"eos_token_id": 64}},
    {"head": "alone"},
    {"head": "twice"},
    {"head": "own"},
    {"head": "own", "config.json": {"tie_word_embeddings": False}},
]
WAV2VEC2_FOLDERS = [
    {"processor_config.json": {"feature_extractor": FEATURES}},
    {"processor_config.json": {"processor_class": "Wav2Vec2Processor"}},
    {"config.json": {"conv_bias": False}},
    {TOKENIZER: {"do_lower_case": True, "pad_token": "<unk>"}},
    {TOKENIZER: {"pad_token": "V"}, "special_tokens_map.json": {"pad_token": {"content": "L"}}},
    {TOKENIZER: {"added_tokens_decoder": {"31": {"content": "zz"}}}, "vocab.json": {"Z": None}},
    {"added_tokens.json": {"zz": 31}, "vocab.json": {"Z": None, "G": None, "g": 12}},
    {TOKENIZER: {"replace_word_delimiter_char": "-"}, "vocab.json": {"L": None, "|": 17}},
    {
        TOKENIZER: {"clean_up_tokenization_spaces": True},
        "vocab.json": {"L": None, "|": 17, "V": None, "!": 27},
    },
]


def read_clips():
    for line in (CLIPS / "transcription").read_text().splitlines():
        text, name = re.fullmatch(r"<s> (.*) </s> \((.*)\)", line.strip()).groups()
        with wave.open(str(CLIPS / f"{name}.wav")) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        yield samples.astype(np.float32) / 32768, text


def spread(tensor, count):
    """The elements that the tests compare: `count` of them, evenly spread."""
    flat = tensor.detach().flatten()
    return flat[torch.arange(count) * len(flat) // count].clone()


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


def save_tiny(model, folder):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.2
    model.save_pretrained(folder)


def make_tiny_wav2vec2(folder):
    names = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
    config = hf.Wav2Vec2Config(
        vocab_size=len(names),
        conv_dim=[8] * 7,
        conv_bias=True,
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=2,
        ctc_loss_reduction="mean",
    )
    save_tiny(hf.Wav2Vec2ForCTC(config), folder)
    write_json(folder / "vocab.json", {name: i for i, name in enumerate(names)})
    hf.Wav2Vec2FeatureExtractor().save_pretrained(folder)


def make_tiny_whisper(folder):
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(letters)}, []))
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = tokenizers.decoders.ByteLevel()
    bpe.add_special_tokens([f"<|{name}|>" for name in SPECIAL])
    ids = {name: 256 + i for i, name in enumerate(SPECIAL)}
    ends = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], ids["endoftext"])
    tokens = {**ends, "decoder_start_token_id": ids["startoftranscript"]}
    sides = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}
    config = hf.WhisperConfig(
        vocab_size=256 + len(SPECIAL),
        num_mel_bins=20,
        d_model=16,
        max_source_positions=400,
        max_target_positions=124,
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sides.items()},
        **tokens,
    )
    save_tiny(hf.WhisperForConditionalGeneration(config), folder)
    bpe.save(str(folder / "tokenizer.json"), pretty=False)
    hf.WhisperFeatureExtractor(feature_size=20, chunk_length=8).save_pretrained(folder)
    generation = {
        **tokens,
        "forced_decoder_ids": [[1, None], [2, ids["transcribe"]]],
        "is_multilingual": True,
        "lang_to_id": {f"<|{code}|>": ids[code] for code in ("en", "de")},
        "task_to_id": {"transcribe": ids["transcribe"]},
        "no_timestamps_token_id": ids["notimestamps"],
        "max_length": 124,
        "begin_suppress_tokens": [ids["endoftext"]],
        "suppress_tokens": [*range(94, 256), *range(257, 262)],
    }
    write_json(folder / "generation_config.json", generation)


def run_wav2vec2(name, clips):
    """Each clip unpadded, and in f64: f32 rounding alone moves transformers' logits by 2.4e-3."""
    model = hf.Wav2Vec2ForCTC.from_pretrained(name).eval().double()
    features = hf.Wav2Vec2FeatureExtractor.from_pretrained(name)
    tokenizer = hf.Wav2Vec2CTCTokenizer(hf.utils.cached_file(name, "vocab.json"))
    logits, texts, loss = [], [], 0
    for i, (samples, text) in enumerate(clips):
        inputs = features(samples, sampling_rate=16000, return_tensors="pt").input_values
        with torch.set_grad_enabled(i in TRAINING_CLIPS):
            labels = torch.tensor([tokenizer(text.upper()).input_ids])
            result = model(inputs.double(), labels=labels)
        logits.append(result.logits[0])
        texts.append(tokenizer.decode(result.logits[0].argmax(-1)))
        if i in TRAINING_CLIPS:
            loss += result.loss
    if model.config.ctc_loss_reduction == "mean":
        loss /= len(TRAINING_CLIPS)
    return model, logits, texts, loss


def run_whisper(name, clips):
    model = hf.WhisperForConditionalGeneration.from_pretrained(name).eval()
    features = hf.WhisperFeatureExtractor.from_pretrained(name)
    bpe = tokenizers.Tokenizer.from_file(hf.utils.cached_file(name, "tokenizer.json"))
    logits, texts, loss, count = [], [], 0, 0
    for i, (samples, text) in enumerate(clips):
        inputs = features(samples, sampling_rate=16000, return_tensors="pt").input_features
        label = f"<|en|><|transcribe|><|notimestamps|>{text}<|endoftext|>"
        labels = torch.tensor([bpe.encode(label, add_special_tokens=False).ids])
        with torch.set_grad_enabled(i in TRAINING_CLIPS):
            result = model(inputs, labels=labels)
        logits.append(result.logits[0])
        texts.append(bpe.decode(model.generate(inputs)[0].tolist()).strip())
        if i in TRAINING_CLIPS:
            loss += result.loss * labels.numel()
            count += labels.numel()
    return model, logits, texts, loss / count


def write_reference(label, model, logits, texts, loss):
    loss.backward()
    tensors = {f"logits.{i}": spread(each, 509) for i, each in enumerate(logits)}
    tensors["loss"] = loss.detach()
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            # The largest magnitude comes last: errors are measured against it.
            largest = parameter.grad.abs().max().view(1)
            tensors[name] = torch.cat([spread(parameter.grad, 31), largest])
    metadata = {f"text.{i}": text for i, text in enumerate(texts)}
    tensors = {name: tensor.float() for name, tensor in tensors.items()}
    save_file(tensors, DATA / f"{label}.safetensors", metadata)


def merged(value, patch):
    if not isinstance(patch, dict):
        return patch
    value = value or {}
    value |= {key: merged(value.get(key), each) for key, each in patch.items()}
    return {key: each for key, each in value.items() if patch.get(key, True) is not None}


def store_head(folder, how):
    """The head is stored "alone", "twice" (beside the embeddings), or with its "own" values."""
    embeddings = "model.decoder.embed_tokens.weight"
    tensors = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
    tensors["proj_out.weight"] = tensors[embeddings] * (-1 if how == "own" else 1)
    if how == "alone":
        del tensors[embeddings]
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def transcribe_folder(folder, samples):
    features = hf.AutoFeatureExtractor.from_pretrained(folder)
    inputs = features(samples, sampling_rate=16000, return_tensors="pt")
    if (folder / "vocab.json").exists():
        logits = hf.Wav2Vec2ForCTC.from_pretrained(folder).double()(inputs.input_values.double())[0]
        return hf.Wav2Vec2CTCTokenizer.from_pretrained(folder).decode(logits[0].argmax(-1))
    model = hf.WhisperForConditionalGeneration.from_pretrained(folder)
    tokens = model.generate(inputs.input_features)[0].tolist()
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).decode(tokens).strip()


def write_folders(samples):
    lines = []
    for model, changes in [("tiny-whisper", WHISPER_FOLDERS), ("tiny-wav2vec2", WAV2VEC2_FOLDERS)]:
        for change in changes:
            files = {name: patch for name, patch in change.items() if name != "head"}
            case = {"model": model, "files": files}
            with tempfile.TemporaryDirectory() as scratch:
                folder = shutil.copytree(DATA / model, Path(scratch) / model)
                for name, patch in files.items():
                    path = folder / name
                    before = json.loads(path.read_text()) if path.exists() else {}
                    write_json(path, merged(before, patch))
                if "head" in change:
                    case["head"] = change["head"]
                    store_head(folder, change["head"])
                lines.append(json.dumps(case | {"text": transcribe_folder(folder, samples)}))
    (DATA / "folders.json").write_text("[" + ",\n".join(lines) + "]\n")


def main():
    torch.manual_seed(1)
    clips = list(read_clips())
    make_tiny_wav2vec2(DATA / "tiny-wav2vec2")
    make_tiny_whisper(DATA / "tiny-whisper")
    for label, name, run in [
        ("tiny-wav2vec2", str(DATA / "tiny-wav2vec2"), run_wav2vec2),
        ("tiny-whisper", str(DATA / "tiny-whisper"), run_whisper),
        ("wav2vec2-base-960h", "facebook/wav2vec2-base-960h", run_wav2vec2),
        ("whisper-tiny", "openai/whisper-tiny", run_whisper),
    ]:
        write_reference(label, *run(name, clips))
    write_folders(clips[1][0])


if __name__ == "__main__":
    main()
