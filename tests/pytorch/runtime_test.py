"""Devices, streams, memory, copies and random state, as users of CUDA know them."""

import copy
import io

import pytest
import tenon
import torch
from tiny import assert_close


def test_tenon_is_the_accelerator_with_all_of_a_plugins_devices():
    assert torch.accelerator.current_accelerator().type == "tenon"
    assert torch.accelerator.device_count() == torch.tenon.device_count() == 2
    assert torch.tenon.get_device_properties(1).tenon_name.startswith("npusim:1")
    with torch.tenon.device(1):
        assert torch.ones(1, device="tenon").device.index == 1
    assert torch.tenon.current_device() == 0
    with pytest.raises(RuntimeError, match="there is no device tenon:2"):
        torch.ones(1, device="tenon:2")


def test_devices_and_settings_cannot_change_once_in_use():
    torch.ones(1, device="tenon")
    with pytest.raises(RuntimeError, match="already using npusim:0"):
        tenon.use("cpu")
    with pytest.raises(RuntimeError, match="TENON_FALLBACK would be ignored"):
        tenon.configure("TENON_FALLBACK", "error")


def test_tensors_move_between_devices_and_do_not_mix():
    x = torch.randn(3, 4)
    far = x.to("tenon:0").T.to("tenon:1", torch.float64)
    assert (far * 2).device.index == 1
    assert torch.equal(far.cpu(), x.T.double())
    for other in (x.T.to("tenon:0"), x.T):
        with pytest.raises(RuntimeError, match="on the same device"):
            far + other


@pytest.mark.parametrize("dtype", [torch.complex128, torch.float8_e4m3fn, torch.uint64, torch.bool])
def test_any_dtype_in_any_layout_is_copied(dtype):
    axes = [2] * 10
    x = torch.randint(2, axes).to(dtype)
    there = x.to("tenon").permute(*reversed(range(10)))[1].contiguous()
    assert torch.equal(
        there.cpu().to(torch.complex128), x.permute(*reversed(range(10)))[1].to(torch.complex128)
    )


def test_conjugated_and_negated_views_are_copied_with_their_signs():
    z = torch.randn(5, dtype=torch.complex64)
    assert torch.equal(z.to("tenon").conj().clone().cpu(), z.conj().resolve_conj())
    assert torch.equal(z.conj().to("tenon").cpu().resolve_conj(), z.conj().resolve_conj())
    assert torch.equal(z.to("tenon").conj().imag.cpu().resolve_neg(), -z.imag)


def test_a_complex_rotation_and_its_gradient_need_no_fallback():
    results = []
    for device in ("cpu", "tenon"):
        x = torch.arange(24.0, device=device).view(3, 4, 2).requires_grad_()
        angles = torch.arange(4.0, device=device)
        with tenon.at_most(host_fallbacks=0):
            turns = torch.polar(torch.ones_like(angles), angles) * 2 * (1 + 2j)
            y = torch.view_as_real(torch.view_as_complex(x) * turns)
            y.square().sum().backward()
        results.append([y, x.grad])
    assert_close(*results)


def test_a_stream_reads_anothers_result_with_no_wait_and_no_record_stream():
    side = torch.tenon.Stream()
    assert side != torch.tenon.default_stream() != torch.tenon.Stream() != side
    x = torch.ones(1000, device="tenon")
    with torch.tenon.stream(side):
        assert torch.tenon.current_stream() == side
        y = x * 3
        del x
    reused = torch.zeros(1000, device="tenon")
    assert torch.tenon.current_stream() == torch.tenon.default_stream()
    assert (y + reused).sum().item() == 3000


def test_events_order_and_time_work():
    start, end = (torch.tenon.Event(enable_timing=True) for _ in range(2))
    start.record()
    x = torch.ones(8, device="tenon").exp()
    end.record()
    torch.tenon.Stream().wait_event(end)
    end.synchronize()
    assert end.query() and torch.tenon.current_stream().query()
    assert start.elapsed_time(end) >= 0 and x.numel() == 8


def test_pinned_memory_moves_both_ways_with_no_wait():
    source = torch.arange(100.0).pin_memory()
    assert source.is_pinned() and source[10:].is_pinned() and not torch.ones(1).is_pinned()
    with tenon.at_most(host_waits=0):
        back = (source[10:].to("tenon", non_blocking=True) * 2).to("cpu", non_blocking=True)
    torch.tenon.synchronize()
    assert torch.equal(back, source[10:] * 2)


def test_an_upload_does_not_see_later_writes():
    source = torch.ones(100).pin_memory()
    there = source.to("tenon")
    source.zero_()
    assert there.sum().item() == 100


def test_memory_is_counted_and_given_back():
    before = torch.tenon.memory_allocated()
    torch.tenon.reset_peak_memory_stats()
    x = torch.empty(64 << 20, dtype=torch.uint8, device="tenon")
    assert 64 << 20 <= torch.tenon.memory_allocated() - before < 65 << 20
    free, total = torch.tenon.mem_get_info()
    assert total == 2 << 30 and free <= total - (64 << 20)
    del x
    assert torch.accelerator.max_memory_allocated() >= before + (64 << 20)
    reserved = torch.tenon.memory_reserved()
    torch.tenon.empty_cache()
    assert torch.tenon.memory_reserved() <= reserved - (64 << 20)


def test_running_out_of_memory_is_pytorchs_error_and_can_be_survived():
    with pytest.raises(torch.OutOfMemoryError, match="out of memory"):
        torch.empty(3 << 30, dtype=torch.uint8, device="tenon")
    with pytest.raises(torch.OutOfMemoryError):
        torch.ones(1, device="tenon").expand(1 << 30).exp()
    assert torch.ones(3, device="tenon").sum().item() == 3


def test_a_resized_storage_keeps_its_values_and_its_views():
    x = torch.arange(4.0, device="tenon")
    tail = x[2:]
    x.resize_(1000)
    assert x[:4].tolist() == [0, 1, 2, 3] and tail.tolist() == [2, 3]
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has no memory"):
        x + 1


def test_torch_save_and_deepcopy_keep_devices_and_sharing():
    whole = torch.arange(6.0, device="tenon:1")
    file = io.BytesIO()
    torch.save([whole, whole[2:]], file)
    for a, b in (torch.load(io.BytesIO(file.getvalue())), copy.deepcopy([whole, whole[2:]])):
        a.add_(1)
        assert b.device == whole.device and b.tolist() == [3, 4, 5, 6]
    assert torch.load(io.BytesIO(file.getvalue()), map_location="cpu")[0].is_cpu
    assert whole.tolist() == [0, 1, 2, 3, 4, 5]


def test_moving_a_model_keeps_its_weights_tied():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
    model[1].weight = model[0].weight
    for device in ("tenon", "tenon:1", "cpu"):
        assert model.to(device)[1].weight is model[0].weight


def test_random_state_is_seeded_saved_and_restored():
    first = torch.randn(50, device="tenon")
    state = torch.tenon.get_rng_state()
    second, fallen_back = torch.randn(50, device="tenon"), torch.poisson(first.abs() + 5)
    torch.tenon.set_rng_state(state)
    assert torch.equal(torch.randn(50, device="tenon"), second)
    assert torch.equal(torch.poisson(first.abs() + 5), fallen_back)
    assert not torch.equal(first, second)
    own = torch.Generator("tenon").manual_seed(0)
    assert torch.equal(torch.randn(50, device="tenon", generator=own), first)
    with pytest.raises(RuntimeError, match="device type for generator"):
        torch.randn(1, device="tenon", generator=torch.Generator())


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x.uniform_(-1, 3),
        lambda x: x.normal_(2, 3),
        lambda x: x.double().normal_(),
        lambda x: x.exponential_(2),
        lambda x: x.log_normal_(0, 0.5),
        lambda x: x.cauchy_(1, 2),
        lambda x: x.geometric_(0.3),
        lambda x: x.random_(-3, 4),
        lambda x: x.bernoulli_(0.3),
        lambda x: torch.bernoulli(x.fill_(0.8)),
        lambda x: torch.normal(x.fill_(1), x + 1),
        lambda x: torch.nn.functional.dropout(x.fill_(1), 0.25),
        lambda x: torch.multinomial(x.new_tensor([0, 1, 3, 0, 6, 0]), len(x), replacement=True),
        lambda x: torch.multinomial(x.new_tensor([0, 1, 3, 0, 6]).expand(len(x), 5), 2)[:, 1],
        lambda x: torch.randperm(len(x), device=x.device)[: len(x) // 2],
    ],
)
def test_draws_have_the_cpus_distribution(draw):
    with tenon.at_most(host_fallbacks=0):
        ours = draw(torch.empty(40_000, device="tenon")).cpu()
    theirs = draw(torch.empty(40_000))
    ours, theirs = ours.double().sort().values, theirs.double().sort().values
    points = torch.cat([ours, theirs]) + 1e-6
    shares = [torch.searchsorted(each, points) / len(each) for each in (ours, theirs)]
    assert (shares[0] - shares[1]).abs().max() < 0.02


def test_a_fallback_is_right_and_counted():
    x = torch.eye(3) * 2
    before = tenon.statistics()["host_fallbacks"]
    assert_close(torch.linalg.inv(x.to("tenon")), torch.linalg.inv(x))
    assert tenon.statistics()["host_fallbacks"] > before
    with pytest.raises(AssertionError, match="host_fallbacks grew by 1, and may by 0"):
        with tenon.at_most(host_fallbacks=0):
            torch.ones(2, dtype=torch.complex64).to("tenon").exp()


@pytest.mark.parametrize(
    ("name", "error", "call"),
    [
        ("embedding", IndexError, lambda x, bad: torch.embedding(x, bad)),
        ("index", IndexError, lambda x, bad: x[bad, bad * 0]),
        ("index", IndexError, lambda x, bad: x[bad * 0, bad]),
        ("gather", RuntimeError, lambda x, bad: x.gather(0, bad[None])),
        ("nll_loss", IndexError, lambda x, bad: torch.nn.functional.cross_entropy(x[:1], bad)),
        ("floor_divide", RuntimeError, lambda x, bad: bad // (bad * 0)),
        ("multinomial", RuntimeError, lambda x, bad: torch.multinomial(x * torch.nan, 1)),
    ],
)
def test_bad_data_is_the_cpus_error_and_names_its_operator(name, error, call):
    x, bad = torch.ones(3, 3, device="tenon"), torch.tensor([3], device="tenon")
    with pytest.raises(error, match=f"aten::{name}") as caught:
        (call(x, bad) + 1).cpu()
    assert caught.type is error
    assert x.sum().item() == 9


def test_a_refused_draw_leaves_no_bad_data_behind():
    chances = torch.zeros(1, 2, device="tenon")
    with pytest.raises(RuntimeError, match="Long tensor out"):
        torch.multinomial(chances, 2, out=chances.clone())
    torch.tenon.synchronize()


def test_sampling_keeps_out_of_a_long_and_unlikely_tail():
    chances = torch.full((64, 1 << 17), 1e-12, device="tenon")
    chances[:, 0] = 1
    # Among 2^26 uniform numbers, about four are exactly 0.
    assert not any(torch.multinomial(chances, 1).any() for _ in range(8))


@pytest.mark.parametrize(
    "back",
    [
        lambda host: host.to("tenon"),
        lambda host: host[:, :8].to("tenon", non_blocking=True),
        lambda host: host.to("tenon", torch.double, non_blocking=True),
    ],
)
@pytest.mark.parametrize("aside", [False, True])
def test_an_upload_follows_the_download_that_it_reads(back, aside):
    values, on_host = torch.rand(64, 64), torch.zeros(64, 64).pin_memory()
    with torch.tenon.stream(torch.tenon.Stream() if aside else None):
        on_host.copy_(values.to("tenon") + 0, non_blocking=True)
    assert torch.equal(back(on_host), back(values))


def test_a_pinned_buffer_serves_again_after_bad_data():
    host = torch.empty(1, 2).pin_memory()
    host.copy_(torch.ones(3, 2, device="tenon")[torch.tensor([5]).to("tenon")], non_blocking=True)
    with pytest.raises(IndexError):
        host.to("tenon")
    assert host.fill_(2).to("tenon").tolist() == [[2, 2]]


@pytest.mark.parametrize(
    "function",
    [
        lambda bias, x: bias + x,
        lambda bias, x: x + bias,
        lambda bias, x: bias[0] * x,
        lambda bias, x: 1 - x,
        lambda bias, x: torch.where(bias > 0, x, 0),
        lambda bias, x: x.masked_fill(bias > 0, 0),
        lambda bias, x: bias.t().expand(2, 3, 3) + x.contiguous(),
    ],
)
def test_elementwise_results_have_the_strides_of_the_cpus(function):
    given = torch.randn(3, 3), torch.randn(2, 3, 3).mT
    got, expected = function(*(each.to("tenon") for each in given)), function(*given)
    assert got.stride() == expected.stride()
    assert torch.equal(got.cpu(), expected)


def test_a_tensor_that_only_wraps_others_is_not_saved(tmp_path):
    from torch.testing._internal.two_tensor import TwoTensor

    with pytest.raises(TypeError, match="'pair', which is a TwoTensor"):
        tenon.save({"pair": TwoTensor(torch.ones(2), torch.ones(2))}, tmp_path / "state")
