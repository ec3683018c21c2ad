"""Writes data/math.safetensors: inputs, and what PyTorch's everyday functions make of them."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn import functional

torch.manual_seed(0)
tensors = {}


def keep(name, value):
    tensors[name] = value.detach().clone().contiguous()
    return value


def keep_picked(name, picked):
    keep(f"{name}.values", picked[0])
    keep(f"{name}.indices", picked[1])


def random(name, *shape):
    return keep(name, torch.randn(shape)).requires_grad_()


x = random("x", 2, 3, 4)
whole = keep("whole", torch.randint(-3, 4, (2, 3, 4), dtype=torch.int8))
for name in ["relu", "tanh", "sigmoid"]:
    keep(name, getattr(torch, name)(x))
    keep(f"whole.{name}", getattr(torch, name)(whole))
keep("clamp", x.clamp(-0.5, 0.25))
keep("mean", x.mean((0, -1)))
keep("variance", x.var((1, 2), keepdim=True))
keep("biased", x.var(0, correction=0))
keep("whole.sum", whole.sum((0, 2)))
keep("whole.product", whole.prod(0))
keep("whole.min", whole.amin((0, 1)))
keep("whole.max", whole.amax(-2))
keep("whole.argmin", whole.argmin())
keep("whole.argmax", whole.argmax(1, keepdim=True))
keep_picked("sort", whole.sort(dim=1, descending=True, stable=True))
keep_picked("top_k", x.topk(2))
keep_picked("bottom_k", x.topk(1, 0, largest=False))
keep_picked("cummin", whole.cummin(1))
keep_picked("cummax", whole.cummax(-1))
keep("cumsum", whole.cumsum(-1))
keep("cumprod", x.cumprod(1))
keep("logcumsumexp", x.logcumsumexp(0))
keep("concat", torch.cat([whole, x, whole[:, :1]], -2))
index = keep("index", torch.randint(3, (2, 5, 4)))
taken = keep("take", x.gather(1, index))
keep("put", x.scatter_add(1, index, taken))

# Each pair of dtypes, the second with and without axes.
DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
promotions = []
for a_name, a in DTYPES.items():
    for b_name, b in DTYPES.items():
        results = [
            torch.result_type(torch.ones(1, dtype=a), torch.ones(s, dtype=b)) for s in [1, ()]
        ]
        names = [name for result in results for name, each in DTYPES.items() if each == result]
        promotions.append(" ".join([a_name, b_name, *names]))

for rank in [1, 2, 3]:
    name = f"conv{rank}"
    image = random(f"{name}.x", 2, 4, *[6, 5, 4][:rank])
    weight = random(f"{name}.weight", 6, 2, *[3, 2, 1][:rank])
    bias = random(f"{name}.bias", 6)
    settings = {"stride": [2, 1, 3][:rank], "padding": 1, "dilation": [1, 2, 1][:rank], "groups": 2}
    out = keep(f"{name}.out", getattr(functional, f"conv{rank}d")(image, weight, bias, **settings))
    out.backward(out.detach())
    keep(f"{name}.grad_x", image.grad)
    keep(f"{name}.grad_weight", weight.grad)
    transpose = getattr(functional, f"conv_transpose{rank}d")
    extra = [1, 0, 0][:rank]
    keep(f"{name}.transposed", transpose(out, weight, bias[:4], output_padding=extra, **settings))
    window = [3, 2, 2][:rank]
    keep(f"{name}.max", getattr(functional, f"max_pool{rank}d")(image, window, 2, 1))
    keep(f"{name}.average", getattr(functional, f"avg_pool{rank}d")(image, window, None, 1))

mean, variance = keep("norm.mean", torch.randn(3)), keep("norm.variance", torch.rand(3))
weight, bias = random("norm.weight", 3), random("norm.bias", 3)
keep("norm.out", functional.batch_norm(x, mean, variance, weight, bias, eps=0.01))

for name, mask in [("seen", torch.rand(3, 5) < 0.6), ("biased", torch.randn(2, 1, 1, 5))]:
    parts = {"query": (2, 3, 2, 4), "key": (2, 5, 2, 4), "value": (2, 5, 2, 3)}
    inputs = {part: random(f"{name}.{part}", *shape) for part, shape in parts.items()}
    heads = [each.transpose(1, 2) for each in inputs.values()]
    out = functional.scaled_dot_product_attention(*heads, keep(f"{name}.mask", mask))
    keep(f"{name}.out", out.transpose(1, 2))
    out.backward(out.detach())
    for part, each in inputs.items():
        keep(f"{name}.grad_{part}", each.grad)

path = Path(__file__).parent / "data/math.safetensors"
save_file(tensors, path, {"promotions": " ".join(promotions)})
