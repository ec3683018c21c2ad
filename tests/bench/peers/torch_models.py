"""Both sides of the PyTorch rows: one program, on the device that is named."""

import argparse
import importlib
import json
import resource
import statistics
import time

import numpy
import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("device")
parser.add_argument("cases", nargs="+")
parser.add_argument("--model", help="a language model's folder (default: SmolLM2-135M's shapes)")
parser.add_argument("--autocast", action="store_true", help="to bf16")
parser.add_argument("--compile", action="store_true", help="with the device's default backend")
parser.add_argument("--first", action="store_true", help="time the first step alone")
parser.add_argument("--dtype", default="float32", help="of the language model")
parser.add_argument("--profile", action="store_true", help="with shapes and stacks")
given = parser.parse_args()
device = given.device
if device == "tenon":
    importlib.import_module(device)
autocast = torch.autocast(device, torch.bfloat16, enabled=given.autocast)
compiled = torch.compile if given.compile else lambda function: function


def milliseconds(step, repeats, warm_ups=1):
    """The median of `step`, which ends by reading a result."""
    if given.first:
        repeats, warm_ups = 1, 0
    elif given.compile:
        warm_ups += 2
    times = []
    for _ in range(warm_ups + repeats):
        start = time.perf_counter()
        step()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[warm_ups:])


def launch():
    a, b = (torch.randn(16).to(device) for _ in range(2))
    count = 20_000

    def adds():
        for _ in range(count):
            c = a + b
        c.cpu()

    return milliseconds(adds, 15) * 1e6 / count


def training_step(model, **inputs):
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    inputs = {name: value.to(device) for name, value in inputs.items()}
    forward, update = compiled(model), compiled(optimizer.step)

    def step():
        with autocast:
            loss = forward(**inputs).loss
        loss.backward()
        update()
        optimizer.zero_grad()
        torch.get_device_module(device).synchronize()

    return step


def bert_step():
    from transformers import BertConfig, BertForMaskedLM

    ids = torch.randint(1000, 30000, (8, 128))
    return training_step(BertForMaskedLM(BertConfig()), input_ids=ids, labels=ids)


def bert():
    return milliseconds(bert_step(), 3)


def small_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    shapes = LlamaConfig(
        vocab_size=256, hidden_size=64, intermediate_size=176, num_hidden_layers=4,
        num_attention_heads=4, use_cache=False,
    )  # fmt: skip
    ids = torch.randint(256, (2, 16))
    step = training_step(LlamaForCausalLM(shapes), input_ids=ids, labels=ids)
    if given.profile:
        milliseconds(step, 1, warm_ups=20)
        with torch.profiler.profile(record_shapes=True, with_stack=True):
            return milliseconds(step, 100)
    return milliseconds(step, 300, warm_ups=20)


def memory():
    milliseconds(bert_step(), 2)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def wav2vec2():
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    model = Wav2Vec2ForCTC(Wav2Vec2Config(layerdrop=0))
    model.freeze_feature_encoder()
    inputs = dict(input_values=torch.randn(2, 80_000), labels=torch.randint(1, 32, (2, 60)))
    return milliseconds(training_step(model, **inputs), 3)


@torch.no_grad()
@autocast
def resnet():
    from transformers import ResNetConfig, ResNetForImageClassification

    model = ResNetForImageClassification(ResNetConfig(num_labels=1000)).to(device).eval()
    model = compiled(model)
    images = torch.randn(8, 3, 224, 224).to(device)
    return milliseconds(lambda: model(images).logits.cpu(), 5, warm_ups=2)


@autocast
def generate():
    from transformers import AutoModelForCausalLM, LlamaConfig

    if given.model:
        model = AutoModelForCausalLM.from_pretrained(given.model, dtype=given.dtype)
    else:
        shapes = LlamaConfig(
            vocab_size=49152, hidden_size=576, intermediate_size=1536, num_hidden_layers=30,
            num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True,
        )  # fmt: skip
        model = AutoModelForCausalLM.from_config(shapes, dtype=given.dtype)
    model.to(device).eval()
    prompt = torch.randint(100, 40000, (1, 16)).to(device)
    options = dict(max_new_tokens=32, min_new_tokens=32, do_sample=False)
    if given.compile:  # `generate` then compiles by itself
        options["cache_implementation"] = "static"
    return milliseconds(lambda: model.generate(prompt, **options).cpu(), 3)


torch.manual_seed(0)
numpy.random.seed(0)
print(json.dumps({case: globals()[case]() for case in given.cases}))
