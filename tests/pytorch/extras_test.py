"""What PyTorch lacks: checkpoints, the fused head, buckets, and vendors' operators."""

import collections
from pathlib import Path

import pytest
import safetensors.torch
import tenon
import tiny
import torch
from tiny import assert_close
from torch.nn import functional

HERE = Path(__file__).parent


def trained_state():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)).to("tenon")
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(5, 3, device="tenon")).square().sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "best": torch.inf}


def test_a_state_comes_back_as_it_was(tmp_path):
    state = trained_state()
    state["model.0.bias"] = torch.arange(6).view(2, 3).T
    state["schedule"] = {"milestones": collections.Counter([3, 3, 7]), "empty": torch.ones(0, 2)}
    tenon.save(state, tmp_path / "state.safetensors")
    loaded = tenon.load(tmp_path / "state.safetensors")
    assert repr(loaded) == repr(state)
    assert loaded["model"]._metadata == state["model"]._metadata


def test_the_sample_of_state_format_1_opens():
    state = tenon.load(HERE / "state_format_1.safetensors")
    assert state["weights"]["w"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert state["weights"]["w"].is_tenon and state[7][0].is_cpu
    assert state[7][1:] == (None, "text", [0.5, True])


def test_a_background_save_has_the_values_of_its_moment_and_others_can_read_it(tmp_path):
    weight = torch.ones(1000, device="tenon")
    pending = tenon.save_in_background({"weight": weight}, tmp_path / "model.safetensors")
    weight.zero_()
    pending.wait()
    assert pending.done()
    assert safetensors.torch.load_file(tmp_path / "model.safetensors")["weight"].sum() == 1000


def test_damage_is_found_and_a_folder_resumes_before_it(tmp_path):
    folder = tenon.CheckpointFolder(tmp_path / "run", keep=2)
    assert folder.newest() is None
    for step in (1, 2, 3):
        folder.save_in_background({"x": torch.full((99,), step, device="tenon")}, step).wait()
    last = max(path for path in (tmp_path / "run").rglob("*.safetensors"))
    last.write_bytes(last.read_bytes()[:-1] + b"\x55")
    with pytest.raises(RuntimeError, match="checksum"):
        folder.load(3)
    assert folder.steps() == [2, 3]
    assert folder.load(folder.newest())["x"][0].item() == 2


def test_what_cannot_be_saved_is_named_and_nothing_is_written(tmp_path):
    with pytest.raises(TypeError, match="'a.0', which is a set"):
        tenon.save({"a": [set()]}, tmp_path / "x.safetensors")
    with pytest.raises(FileNotFoundError, match="x.safetensors"):
        tenon.load(tmp_path / "x.safetensors")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_fused_head_is_linear_and_cross_entropy(reduction, dtype):
    given = [torch.randn(shape).to(dtype) for shape in [(2, 5, 8), (11, 8), (11,)]]
    labels = torch.randint(11, (2, 5)).index_fill(1, torch.tensor(0), -100)
    factor = torch.rand(2, 5) if reduction == "none" else torch.tensor(3.0)
    ours = [each.to("tenon").requires_grad_() for each in given]
    theirs = [each.float().requires_grad_() for each in given]
    got = tenon.fused_head(*ours[:2], labels.to("tenon"), ours[2], reduction=reduction)
    expected = functional.cross_entropy(functional.linear(*theirs).mT, labels, reduction=reduction)
    got.backward(factor.to("tenon"))
    expected.backward(factor)
    tolerance = 1e-4 if dtype == torch.float32 else 2e-2
    assert_close(got, expected, tolerance)
    assert_close([each.grad.float() for each in ours], [each.grad for each in theirs], tolerance)


def test_the_fused_head_follows_autocast():
    hidden, weight = (torch.randn(5, 8, device="tenon", requires_grad=True) for _ in range(2))
    labels = torch.arange(5, device="tenon")
    with torch.autocast("tenon", torch.bfloat16):
        loss = tenon.fused_head(hidden, weight, labels)
    loss.backward()
    assert torch.equal(loss, tenon.fused_head(hidden.bfloat16(), weight.bfloat16(), labels))
    assert weight.grad.dtype == torch.float32


def test_buckets_stop_compiles():
    buckets, model = tenon.Buckets("8:8:16"), tiny.llama().to("tenon")
    assert (buckets.sizes, buckets.fit(9), buckets.fit(17)) == ([8, 16], 16, 17)
    expected = model(tiny.tokens(1, 16).to("tenon")).logits
    with tenon.at_most(compiles=0):
        got = model(buckets.pad(tiny.tokens(1, 16)[:, :11]).to("tenon")).logits
    assert_close(got[:, :11], expected[:, :11])
    with pytest.raises(ValueError, match="8:x"):
        tenon.Buckets("8:x")


def test_a_plugins_own_operator_is_called_by_name():
    x, y = torch.ones(4, device="tenon:1"), torch.ones(4, device="tenon:1")
    tenon.call("npusim.axpy", x, y, scalars=[2.0])
    assert y.tolist() == [3] * 4


@pytest.mark.parametrize(
    ("device", "calls"),
    [("npusim", 1), ("npusim,sdk=1.9", 0), ("npusim,generation=1", 0), ("cpu", 0)],
)
def test_a_vendors_kernel_serves_only_its_generation_and_sdk(python, device, calls):
    python(
        f"""
        import tenon, torch
        calls = []

        @tenon.implements(torch.ops.aten.add_.Tensor, plugin="npusim", generation=2, sdk="1.10")
        def add_(y, x, alpha=1):
            if not torch.is_tensor(x) or x.shape != y.shape:
                return NotImplemented
            calls.append(tenon.call("npusim.axpy", x, y, scalars=[alpha]))
            return y

        x = torch.ones(3, device="tenon", requires_grad=True)
        y = torch.ones(3, device="tenon").add_(x, alpha=2).add_(1).add_(x[0])
        assert (y.tolist(), len(calls)) == ([5] * 3, {calls})
        y.sum().backward()
        assert x.grad.tolist() == [5, 2, 2]
        """,
        TENON_DEVICE=device,
    )


def test_dlpack_shares_memory_where_there_are_pointers(python):
    with pytest.raises(BufferError, match="no pointers"):
        torch.ones(1, device="tenon").__dlpack__()
    python(
        """
        import numpy, pytest, tenon, torch
        x = torch.arange(12.0, device="tenon").view(3, 4)[1:, 1::2]
        shared = numpy.from_dlpack(x)
        assert shared.tolist() == [[5, 7], [9, 11]]
        shared[0, 0] = -1
        assert x[0, 0].item() == -1
        tenon.from_dlpack(x[1]).copy_(x[0])
        assert x.tolist() == [[-1, 7], [-1, 7]]
        with pytest.raises(Exception, match="use that tensor, or a view of it"):
            tenon.from_dlpack(shared)
        theirs = numpy.arange(6.0)
        tenon.from_dlpack(theirs[1::2]).mul_(2)
        torch.tenon.synchronize()
        assert theirs.tolist() == [0, 2, 2, 6, 4, 10]
        """
    )
