"""Corners of operators that PyTorch's own samples do not reach, beside the CPU."""

import copy

import pytest
import tenon
import torch
from tiny import assert_close
from torch.nn import functional


def gradient_of_one_row(take):
    def run(device):
        x = torch.ones(2, 8, dtype=torch.bfloat16, device=device, requires_grad=True)
        take(x, torch.zeros(600, dtype=torch.int64, device=device)).float().sum().backward()
        return x.grad

    return run


def under_its_own_mask(device):
    x = torch.arange(-2.0, 4, device=device)
    x[x > 0] = x[0]
    return x


def image(device):
    return torch.arange(98.0, device=device).view(1, 2, 7, 7)


CASES = {
    "index_select": gradient_of_one_row(lambda x, i: x.index_select(0, i)),
    "gather": gradient_of_one_row(lambda x, i: x.gather(0, i[:, None].expand(-1, 8))),
    "same size": lambda d: functional.interpolate(image(d), scale_factor=1.1),
    "twice the size": lambda d: functional.interpolate(image(d), scale_factor=2.1),
    "own mask": under_its_own_mask,
    "wrapped equal": lambda d: torch.tensor([255, 1], dtype=torch.uint8, device=d) == -1,
    "wrapped divisor": lambda d: torch.tensor([100], dtype=torch.int8, device=d) % 200,
    "wide factor": lambda d: (
        torch.tensor([1e-3], device=d).half() * torch.tensor(65536.0, device=d)
    ),
    "flip": lambda d: image(d).contiguous(memory_format=torch.channels_last).flip(2).stride(),
    "vmap": lambda d: torch.vmap(lambda x: functional.scaled_dot_product_attention(x, x, x))(
        image(d)[None].sin()
    ),
    "triangular": lambda d: torch.linalg.solve_triangular(
        image(d).sin() + 3 * torch.eye(7, device=d), image(d).cos(), upper=True
    ),
    "empty triangular": lambda d: torch.linalg.solve_triangular(
        torch.eye(0, device=d), torch.ones(0, 3, device=d), upper=True
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_cpus_result(name):
    with tenon.at_most(host_fallbacks=0):
        assert_close(CASES[name]("tenon"), CASES[name]("cpu"))


@pytest.mark.parametrize("window", [(2, 2, 0, 1), (3, 2, 1, 1), (3, 1, 1, 2), (2, 9, 1, 1)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.uint8])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_padding_never_wins_a_maximum(window, dtype, layout):
    x = torch.randint(100, (3, 2, 7, 8)).to(dtype, memory_format=layout)
    x[:, 0] = -torch.inf if dtype.is_floating_point else torch.iinfo(dtype).min

    def pooled(x):
        return functional.max_pool2d(x[1:], *window, ceil_mode=True, return_indices=True)

    with tenon.at_most(host_fallbacks=0):
        got = pooled(x.to("tenon"))
    for ours, theirs in zip(got, pooled(x.float().contiguous()), strict=True):
        assert ours.tolist() == theirs.tolist()


def test_rounding_keeps_random_integers_in_their_range():
    assert torch.randint(1000, (9999,), dtype=torch.bfloat16, device="tenon").max().item() < 1000


def test_an_encoder_layer_follows_autocast_in_inference():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, x = torch.nn.Sequential(torch.nn.Linear(8, 8), layer).eval(), torch.randn(2, 3, 8)
    with torch.no_grad(), torch.autocast("tenon", torch.bfloat16):
        assert_close(copy.deepcopy(model).to("tenon")(x.to("tenon")), model(x), 0.1)


def test_a_sparse_gradient_is_refused_with_the_cure():
    table = torch.nn.Embedding(3, 2, sparse=True, device="tenon")
    with pytest.raises(NotImplementedError, match="sparse=False"):
        table(torch.tensor([1], device="tenon")).sum().backward()
