"""Writes data/logits.npy: what transformers' ResNet makes of seeded images, with timm's weights."""

import re
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import ResNetConfig, ResNetForImageClassification

RENAMINGS = [
    (r"^conv1", "resnet.embedder.embedder.convolution"),
    (r"^bn1", "resnet.embedder.embedder.normalization"),
    (r"^layer(\d)", lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers"),
    (r"conv(\d)", lambda found: f"layer.{int(found[1]) - 1}.convolution"),
    (r"bn(\d)", lambda found: f"layer.{int(found[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
    (r"^fc", "classifier.1"),
]


def renamed(name):
    for old, new in RENAMINGS:
        name = re.sub(old, new, name)
    return name


config = ResNetConfig(
    layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
)
model = ResNetForImageClassification(config).eval()
weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
model.load_state_dict({renamed(name): value for name, value in weights.items()})

# NumPy's legacy generator gives the words of std::mt19937, with which the test makes these images.
words = np.random.RandomState(1).randint(2**32, size=(2, 3, 224, 224), dtype=np.uint32)
images = torch.from_numpy((words >> 8).astype(np.float32) / 2**24)
mean = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
deviation = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
with torch.no_grad():
    logits = model((images - mean) / deviation).logits
np.save(Path(__file__).parent / "data/logits.npy", logits.numpy())
