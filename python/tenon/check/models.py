"""Real architectures, tiny and with random weights. Nothing is downloaded."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy
import torch
import transformers as hf
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only

Inputs = dict[str, Any]

VOCABULARY = 96
FIRST_THREE, LAST_THREE = slice(0, 3), slice(-3, None)


@dataclasses.dataclass
class Case:
    """`model(**inputs)` gives a mapping with the key `output`, and mostly with "loss"."""

    model: Any
    inputs: Inputs
    output: str = "logits"
    prompt: Inputs | None = None  # the arguments of `generate`
    batches: tuple[Inputs, ...] = ()  # other inputs of the same shapes


MODELS: dict[str, Callable[[], Case]] = {}
TOKEN_IDS = dict(vocab_size=VOCABULARY, pad_token_id=0, bos_token_id=1, eos_token_id=2)
LAYERS = dict(hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4)
DECODER = dict(**TOKEN_IDS, **LAYERS, num_key_value_heads=2, max_position_embeddings=64)
TWO_STACKS = dict(
    d_model=32,
    encoder_layers=1,
    decoder_layers=2,
    encoder_attention_heads=4,
    decoder_attention_heads=4,
    encoder_ffn_dim=48,
    decoder_ffn_dim=48,
)


def model(build: Callable[[], Case]) -> Callable[[], Case]:
    MODELS[build.__name__] = build
    return build


def tokens(length: int = 9) -> Tensor:
    return torch.randint(3, VOCABULARY, (2, length))


def text(padding: slice = LAST_THREE) -> Inputs:
    ids = tokens()
    ids[1, padding] = 0
    return dict(input_ids=ids, attention_mask=(ids != 0).long())


def images(size: int = 32) -> Inputs:
    return dict(pixel_values=torch.randn(2, 3, size, size), labels=torch.tensor([1, 0]))


def causal(config: Any, padding: slice = FIRST_THREE, **options: Any) -> Case:
    prompt = text(padding)
    labels = prompt["input_ids"].masked_fill(prompt["attention_mask"] == 0, -100)
    net = hf.AutoModelForCausalLM.from_config(config, **options)
    return Case(net, dict(prompt, labels=labels), prompt=prompt)


def translator(config: Any) -> Case:
    prompt = text()
    net = hf.AutoModelForSeq2SeqLM.from_config(config)
    return Case(net, dict(prompt, labels=tokens(6)), prompt=prompt)


def classifier(config: Any, size: int = 32) -> Case:
    return Case(hf.AutoModelForImageClassification.from_config(config), images(size))


@model
def llama() -> Case:
    return causal(hf.LlamaConfig(**DECODER))


@model
def qwen2() -> Case:  # no padding, so attention gets `is_causal` and no mask
    return causal(hf.Qwen2Config(**DECODER), padding=slice(0, 0))


@model
def qwen3() -> Case:
    return causal(hf.Qwen3Config(**DECODER, head_dim=16))


@model
def gemma2() -> Case:  # capped scores, which only the written-out attention has
    config = hf.Gemma2Config(**DECODER, head_dim=8, sliding_window=4, query_pre_attn_scalar=8)
    return causal(config, attn_implementation="eager")


@model
def mistral() -> Case:
    return causal(hf.MistralConfig(**DECODER, sliding_window=4))


@model
def mixtral() -> Case:
    return causal(hf.MixtralConfig(**DECODER, num_local_experts=4, num_experts_per_tok=2))


@model
def gpt2() -> Case:
    return causal(hf.GPT2Config(**TOKEN_IDS, n_embd=32, n_layer=2, n_head=4, n_positions=64))


@model
def bloom() -> Case:
    return causal(hf.BloomConfig(**TOKEN_IDS, hidden_size=32, n_layer=2, n_head=4))


@model
def mamba() -> Case:
    return causal(hf.MambaConfig(**TOKEN_IDS, hidden_size=16, state_size=4, num_hidden_layers=2))


@model
def bert() -> Case:
    config = hf.BertConfig(**TOKEN_IDS, **LAYERS, max_position_embeddings=64)
    return Case(hf.BertForMaskedLM(config), dict(text(), labels=tokens()))


@model
def t5() -> Case:
    sizes = dict(d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4)
    return translator(hf.T5Config(vocab_size=VOCABULARY, decoder_start_token_id=0, **sizes))


@model
def bart() -> Case:
    sizes = dict(max_position_embeddings=64, forced_eos_token_id=None)
    return translator(hf.BartConfig(**TOKEN_IDS, **TWO_STACKS, **sizes))


@model
def whisper() -> Case:
    config = hf.WhisperConfig(
        **TOKEN_IDS,
        **TWO_STACKS,
        num_mel_bins=8,
        max_source_positions=12,
        max_target_positions=32,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
    )
    prompt = dict(input_features=torch.randn(2, 8, 24))
    net = hf.WhisperForConditionalGeneration(config)
    return Case(net, dict(prompt, labels=tokens(6)), prompt=prompt)


@model
def wav2vec2() -> Case:
    config = hf.Wav2Vec2Config(
        **TOKEN_IDS,
        **LAYERS,
        conv_dim=(16, 16),
        conv_stride=(4, 3),
        conv_kernel=(8, 3),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        mask_time_length=2,
    )
    mask = (torch.arange(320) < torch.tensor([[320], [250]])).long()
    inputs = dict(input_values=torch.randn(2, 320), attention_mask=mask, labels=tokens(5))
    return Case(hf.Wav2Vec2ForCTC(config), inputs)


@model
def vit() -> Case:
    return classifier(hf.ViTConfig(**LAYERS, image_size=32, patch_size=8))


@model
def swin() -> Case:
    sizes = dict(embed_dim=16, depths=[2, 1], num_heads=[2, 4], window_size=4)
    return classifier(hf.SwinConfig(image_size=32, patch_size=4, **sizes))


def small_resnet(**options: Any) -> Any:
    return hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], **options)


@model
def resnet() -> Case:
    return classifier(small_resnet())


@model
def convnext() -> Case:
    return classifier(hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]))


@model
def mobilenet() -> Case:
    sizes = dict(depth_multiplier=0.1, finegrained_output=False, output_stride=8)
    case = classifier(hf.MobileNetV2Config(image_size=32, **sizes))
    layers = case.model.mobilenet_v2.layer
    del layers[3:]  # sixteen batch norms over two images would make rounding errors explode
    width = layers[-1].reduce_1x1.convolution.out_channels
    last = case.model.mobilenet_v2.conv_1x1
    last.convolution = nn.Conv2d(width, last.convolution.out_channels, 1, bias=False)
    return case


@model
def segformer() -> Case:
    config = hf.SegformerConfig(
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[2, 1],
        hidden_sizes=[8, 16],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        decoder_hidden_size=16,
        num_labels=3,
    )
    inputs = dict(images(), labels=torch.randint(3, (2, 32, 32)))
    return Case(hf.SegformerForSemanticSegmentation(config), inputs)


@model
def detr() -> Case:  # without labels, since its own loss needs SciPy
    backbone = small_resnet(out_features=["stage2"])
    config = hf.DetrConfig(**TWO_STACKS, backbone_config=backbone, num_queries=5)
    inputs = dict(pixel_values=images()["pixel_values"])
    return Case(hf.DetrForObjectDetection(config), inputs, output="pred_boxes")


@model
def clip() -> Case:
    config = hf.CLIPConfig(
        text_config=dict(**TOKEN_IDS, **LAYERS, max_position_embeddings=16),
        vision_config=dict(**LAYERS, image_size=32, patch_size=8),
        projection_dim=16,
    )
    inputs = dict(text(), pixel_values=images()["pixel_values"], return_loss=True)
    return Case(hf.CLIPModel(config), inputs, output="logits_per_image")


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 16, padding_idx=0)
        self.lstm = nn.LSTM(16, 12, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(24, 16, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(16, VOCABULARY))

    def forward(self, ids: Tensor, labels: Tensor) -> Inputs:
        logits = self.head(self.gru(self.lstm(self.embed(ids))[0])[0])
        loss = functional.cross_entropy(logits.transpose(1, 2), labels, label_smoothing=0.1)
        return dict(logits=logits, loss=loss)


@model
def lstm() -> Case:
    return Case(Recurrent(), dict(ids=text()["input_ids"], labels=tokens()))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.time = nn.Linear(8, 8)
        self.down = nn.ModuleList([self.block(3, 8), self.block(8, 16), self.block(16, 16)])
        self.grow = nn.ConvTranspose2d(16, 16, 4, stride=2, padding=1)
        self.up = nn.ModuleList([self.block(32, 8), self.block(16, 8)])
        self.last = nn.Conv2d(8, 3, 3, padding=1, padding_mode="reflect")

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(convolution, nn.GroupNorm(4, outputs), nn.SiLU(), nn.Dropout2d(0.1))

    def forward(self, x: Tensor, step: Tensor, noise: Tensor) -> Inputs:
        angles = step[:, None] * torch.exp(-torch.arange(4, device=x.device))
        when = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        top = self.down[0](x) + when[:, :, None, None]
        middle = self.down[1](functional.max_pool2d(top, 2))
        y = self.grow(self.down[2](functional.avg_pool2d(middle, 2)))
        y = functional.interpolate(self.up[0](torch.cat([y, middle], 1)), scale_factor=2)
        y = self.last(self.up[1](torch.cat([y, top], 1)))
        return dict(logits=y, loss=functional.mse_loss(y, noise))


@model
def unet() -> Case:
    x, noise = torch.randn(2, 2, 3, 16, 16)
    return Case(UNet(), dict(x=x, step=torch.tensor([3, 40]), noise=noise))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, x: Tensor, padding: Tensor) -> Inputs:
        return dict(logits=self.layers(x, src_key_padding_mask=padding))


@model
def nn_transformer() -> Case:
    return Case(Encoder(), dict(x=torch.randn(2, 9, 32), padding=text()["attention_mask"] == 0))


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bags = nn.EmbeddingBag(VOCABULARY, 8)
        self.dense = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.LeakyReLU())
        self.head = nn.Linear(17, 1)

    def forward(self, ids: Tensor, offsets: Tensor, features: Tensor, clicked: Tensor) -> Inputs:
        a, b = self.bags(ids, offsets), self.dense(features)
        logits = self.head(torch.cat([a, b, (a * b).sum(1, keepdim=True)], 1)).squeeze(1)
        loss = functional.binary_cross_entropy_with_logits(logits, clicked)
        return dict(logits=logits, loss=loss)


@model
def recommender() -> Case:
    inputs = dict(ids=tokens().flatten(), offsets=torch.tensor([0, 4, 4, 11]))
    inputs.update(features=torch.randn(4, 5), clicked=torch.tensor([1.0, 0, 0, 1]))
    return Case(Recommender(), inputs)


def seed(value: int) -> None:
    torch.manual_seed(value)
    numpy.random.seed(value)  # wav2vec2 draws its masks there


def build(name: str) -> Case:
    """The usual tiny weights and zero biases would hide wrong attention and dropped terms."""
    seed(0)
    case = MODELS[name]()
    with torch.no_grad():
        for parameter in case.model.parameters():
            if parameter.dim() > 1:
                parameter.normal_(std=parameter[0].numel() ** -0.5)
            else:
                parameter.add_(torch.randn_like(parameter), alpha=0.1)
    one, two, three = (MODELS[name]().inputs for _ in range(3))
    two = tree_map_only(torch.Tensor, lambda x: x.flip(0) if x.dim() > 1 else x, two)  # masks too
    case.batches = (one, two, three)
    return case
