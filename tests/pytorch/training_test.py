"""What training needs: mixed precision, optimizers, attention, and steps that never wait."""

import copy

import pytest
import tenon
import tiny
import torch
from tiny import assert_close
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_has_cudas_policies(dtype):
    x = torch.randn(4, 4, device="tenon")
    with torch.autocast("tenon", dtype):
        low = x @ x
        wide = [low.softmax(0), low.sum(), low.norm(), functional.layer_norm(low, [4]), low.exp()]
        assert low.dtype == low.relu().dtype == low.sum(dtype=dtype).dtype == dtype
        assert {each.dtype for each in [*wide, torch.addcmul(low, low, x)]} == {torch.float32}
        assert (x.double() @ x.double()).dtype == torch.float64


@pytest.mark.parametrize("fused", [False, True])
def test_grad_scaler_skips_an_overflow_and_shrinks(fused):
    weight = torch.ones(3, device="tenon", requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.5, momentum=0.5, fused=fused)
    scaler = torch.amp.GradScaler("tenon", init_scale=8, growth_interval=2)
    seen = []
    for factor in (torch.inf, 1, 1):
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        seen.append((weight[0].item(), scaler.get_scale()))
    assert seen == [(1, 4), (0.5, 4), (-0.25, 8)]


@pytest.mark.parametrize("form", [{}, {"foreach": True}, {"fused": True}])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("AdamW", {}),
        ("AdamW", {"lr": torch.tensor(0.01), "betas": (0.0, 0.5)}),
        ("Adam", {"amsgrad": True, "maximize": True, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "dampening": 0.3}),
        ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1}),
    ],
)
def test_optimizers_take_the_cpus_steps(kind, settings, form):
    if torch.is_tensor(settings.get("lr")) and form.get("foreach"):
        pytest.skip("PyTorch refuses this")
    gradients, results = torch.randn(4, 3, 5), []
    for device, options in (("cpu", {}), ("tenon", form)):
        weight = torch.ones(3, 5, device=device, requires_grad=True)
        optimizer = getattr(torch.optim, kind)([weight], **{"lr": 0.1, **settings}, **options)
        with tenon.at_most(host_fallbacks=0, host_waits=0):
            for gradient in gradients:
                weight.grad = gradient.to(device, copy=True)
                optimizer.step()
        results.append(weight)
    assert_close(*results, 1e-5)


@pytest.mark.parametrize("case", ["causal", "bool", "bias", "learnt", "least", "grouped"])
def test_attention_and_its_gradients(case):
    given = [torch.randn(2, heads, 7, 8) for heads in (4, *[2 if case == "grouped" else 4] * 2)]
    masks = {"bool": torch.rand(2, 1, 7, 7) < 0.5, "bias": torch.randn(7, 7)}
    masks["learnt"] = masks["bias"]
    masks["least"] = torch.zeros(7, 7).index_fill(0, torch.tensor(2), torch.finfo().min)
    results = []
    for device, backend in (("cpu", "MATH"), ("tenon", "FLASH_ATTENTION")):
        inputs = [each.to(device, copy=True).requires_grad_() for each in given]
        mask = masks[case].to(device, copy=True) if case in masks else None
        learnt = [mask.requires_grad_()] if case == "learnt" else []
        with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, backend)):
            out = functional.scaled_dot_product_attention(
                *inputs, mask, is_causal=case == "causal", enable_gqa=case == "grouped"
            )
        results.append([out, *torch.autograd.grad(out.square().sum(), inputs + learnt)])
    assert_close(*results)


def test_attention_with_dropout_keeps_no_scores_and_has_a_matching_gradient():
    query = torch.randn(1, 2, 512, 8, device="tenon")
    value = torch.randn(1, 2, 512, 8, device="tenon", requires_grad=True)
    before = torch.tenon.memory_allocated()
    out = functional.scaled_dot_product_attention(query, query, value, dropout_p=0.5)
    assert torch.tenon.memory_allocated() - before < 512 * 512
    out.sum().backward()
    # The result is linear in the values, under one mask.
    assert_close((value.grad * value).sum(), out.sum(), 1e-3)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_masks_again(reentrant):
    layer = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.5)).to("tenon")
    x, gradients = torch.randn(4, 8, device="tenon", requires_grad=True), []
    for run in (layer, lambda y: checkpoint(layer, y, use_reentrant=reentrant)):
        torch.manual_seed(3)
        run(x).square().sum().backward()
        gradients.append(x.grad)
        x.grad = None
    assert torch.equal(*gradients)


def test_transformer_encoder_runs_padded_batches_in_inference():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
    model, x = torch.nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 5, 16)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    expected = model(x, src_key_padding_mask=padding)
    with torch.no_grad():
        got = copy.deepcopy(model).to("tenon")(x.to("tenon"), None, padding.to("tenon"))
    assert_close(got.cpu()[~padding], expected[~padding])


def llama_step(**options):
    model = tiny.llama(attention_dropout=0.1).to("tenon").train()
    optimizer = torch.optim.AdamW(model.parameters(), **options)

    def step():
        ids = tiny.tokens().to("tenon")
        loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


@pytest.mark.parametrize("form", [{}, {"fused": True}])
def test_a_llama_step_waits_only_when_it_is_read(form):
    step = llama_step(**form)
    first = step().item()
    step()
    with tenon.at_most(host_waits=0, host_steps=0, device_syncs=0, compiles=0):
        losses = [step() for _ in range(3)]
    with tenon.at_most(host_waits=1):
        assert losses[-1].item() < first


def resident_bytes():
    with open("/proc/self/statm") as facts:
        return int(facts.read().split()[1]) * 4096


@pytest.mark.parametrize("steps", [60, pytest.param(1000, marks=pytest.mark.long)])
def test_training_leaves_memory_flat(steps):
    step, seen = llama_step(), []
    for number in range(steps):
        step().item()
        if number in (steps // 3, steps - 1):
            counts = tenon.statistics()
            names = ("live_bytes", "reserved_bytes", "pinned_reserved_bytes")
            seen.append(([counts[name] for name in names], resident_bytes()))
    assert seen[0][0] == seen[1][0]
    assert seen[1][1] - seen[0][1] < 4 << 20


@pytest.mark.parametrize("count", [300, pytest.param(2000, marks=pytest.mark.long)])
def test_generating_grows_only_the_cache_of_keys(python, count):
    python(
        f"""
        import sys
        sys.path.append({str(tiny.__file__.rpartition("/")[0])!r})
        import tenon, tiny, torch

        seen = []
        def note(ids, scores):
            resident = int(open("/proc/self/statm").read().split()[1]) * 4096
            seen.append((torch.tenon.memory_allocated(), torch.tenon.memory_reserved(), resident))
            return scores

        model = tiny.llama().to("tenon")
        model.generate(tiny.tokens(1).to("tenon"), max_new_tokens={count}, logits_processor=[note])
        first = len(seen) // 2
        live, reserved, resident = (b - a for a, b in zip(seen[first], seen[-1]))
        # Keys and values of two layers, and transformers' four rows of i64 for each token.
        cache = (len(seen) - first) * (2 * 2 * 16 * 4 + 32)
        assert len(seen) == {count} and live <= cache + 4096, (live, cache)
        assert reserved <= 4 << 20 and resident <= 8 << 20, (reserved, resident)
        """
    )
