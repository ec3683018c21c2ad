"""`torch.compile`, and the graphs of `torch.accelerator`."""

import copy
import gc

import pytest
import tenon
import tiny
import torch
from tiny import assert_close
from torch import nn
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()
    gc.collect()


def grown(name, work):
    before = tenon.statistics()[name]
    work()
    return tenon.statistics()[name] - before


def training(compiling, make_optimizer):
    model = tiny.llama(attention_dropout=0.1, use_cache=False).to("tenon").train()
    optimizer = make_optimizer(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    forward, update = compiling(model), compiling(optimizer.step)
    batches, losses = iter(tiny.tokens(40).to("tenon").split(2)), []
    torch.manual_seed(5)

    def step():
        ids = next(batches)
        losses.append(loss := forward(input_ids=ids, labels=ids).loss)
        loss.backward()
        update()
        optimizer.zero_grad()
        schedule.step()

    return step, losses


@pytest.mark.parametrize("rate", [0.01, torch.tensor(0.01)], ids=["number", "tensor"])
def test_a_llama_trains_with_a_replay_for_each_part_of_a_step(rate):
    def adamw(parameters):
        return torch.optim.AdamW(parameters, copy.deepcopy(rate))

    eager, expected = training(lambda function: function, adamw)
    commands = [grown("commands", eager) for _ in range(20)][-1]
    step, losses = training(torch.compile, adamw)
    step(), step()
    nothing = dict(compiles=0, graph_captures=0, eager_runs=0, host_waits=0, host_fallbacks=0)
    with tenon.at_most(**nothing), torch.compiler.set_stance("fail_on_recompile"):
        assert [grown("graph_replays", step) for _ in range(18)] == [3] * 18
    assert_close(losses, expected)
    assert sum(each.commands for each in tenon.graphs() if each.calls > 2) < 0.8 * commands


@pytest.mark.parametrize(
    ("kind", "settings", "cycles"),
    [
        ("Adam", {"amsgrad": True, "weight_decay": 0.1, "maximize": True}, False),
        ("AdamW", {"fused": True}, False),
        ("AdamW", {}, True),
        ("SGD", {"momentum": 0.9}, False),
        ("RMSprop", {}, False),
    ],
)
def test_a_schedule_reaches_a_compiled_optimizer_as_data(kind, settings, cycles):
    gradients, found = torch.randn(8, 2, 5, device="tenon"), []
    for compiling in (lambda function: function, torch.compile):
        weights = [torch.ones(5, device="tenon", requires_grad=True) for _ in range(2)]
        optimizer = getattr(torch.optim, kind)(weights, 0.1, **settings)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 9, cycle_momentum=cycles)
        update = compiling(optimizer.step)
        for number, both in enumerate(gradients):
            weights[0].grad, weights[1].grad = (each.clone() for each in both)
            with tenon.at_most(graph_captures=9 if number < 3 else 0, eager_runs=0):
                update()
            schedule.step()
        found.append([weights, optimizer.state_dict()["state"]])
    assert_close(*found)


def test_results_and_saved_activations_outlast_later_calls():
    layer = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1)).to("tenon")
    inputs, found = torch.randn(9, 3, 4, device="tenon"), []
    for function in (layer, torch.compile(layer, backend="tenon")):
        results = [function(x) for x in inputs]
        total = sum(each.square().sum() for each in results)
        first = torch.autograd.grad(total, layer.parameters(), retain_graph=True)
        found.append([results, first, torch.autograd.grad(total * 2, layer.parameters())])
    assert_close(*found)


def test_a_saved_view_of_a_changed_weight_is_noticed():
    layer = nn.Linear(4, 4).to("tenon")
    loss = torch.compile(layer)(torch.ones(2, 4, device="tenon", requires_grad=True)).sum()
    with torch.no_grad():
        layer.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_numbers_that_change_reach_one_graph_as_data():
    def function(x, rate, count, seen):
        seen += 1
        return x * rate + count, x < count, torch.arange(count, count + 2, device=x.device) * seen

    compiled, x, seen = torch.compile(function), torch.arange(9.0, device="tenon"), torch.tensor(0)
    for count in range(2, 9):
        with tenon.at_most(graph_captures=int(count < 4), eager_runs=0, host_fallbacks=0):
            got = compiled(x, 1 / count, count, seen)
        assert_close(got, function(x, 1 / count, count, torch.tensor(count - 2)))
    assert seen == 7


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32])
@pytest.mark.parametrize("numbers", [(0.5, 0.7, 0.1, 3.25), (5, 7, 2, 3)], ids=["floats", "ints"])
def test_a_number_that_changes_gives_eagers_values_and_dtypes(dtype, numbers):
    def function(x, n):
        found = [n - x, n**x, x**n, x / n, x // n, x % n, x[0] * n, x[0] == n, x <= n]
        found += [torch.full_like(x, n), x.new_full([2], n), torch.full([2], n, device=x.device)]
        found += [x.masked_fill(x > 2, n), x.clone().fill_(n)]
        return found + ([x.add(x, alpha=n), x.lerp(-x, n)] if x.is_floating_point() else [])

    compiled, x = torch.compile(function), torch.tensor([0.1, 2, 3], device="tenon").to(dtype)
    for place, number in enumerate(numbers):
        with tenon.at_most(graph_captures=int(place < 2), eager_runs=0, host_fallbacks=0):
            torch.testing.assert_close(compiled(x, number), function(x, number))


def test_writes_to_inputs_are_made_in_place():
    def function(cache, rows, place, values):
        old = rows[1].clone()
        cache.index_copy_(0, place, values)
        rows[1] = values[0]
        return cache.sum(0) + old

    compiled, found = torch.compile(function), []
    for run in (function, compiled):
        cache, rows = torch.zeros(4096, 8, device="tenon"), torch.ones(4096, 8, device="tenon")
        torch.tenon.reset_peak_memory_stats()
        before = torch.tenon.memory_allocated()
        sums = [run(cache, rows, torch.tensor([i]).to("tenon"), rows[:1] * i) for i in range(4)]
        assert torch.tenon.max_memory_allocated() - before < cache.nbytes / 2
        found.append([sums, cache, rows])
    assert_close(*found)


def test_inputs_may_overlap_and_start_anywhere():
    def function(a, b):
        return a + b, a[1:], b.as_strided([2], [2])

    compiled, x = torch.compile(lambda a, b: function(a, b)[:2]), torch.randn(40, device="tenon")
    for first, second in [(0, 20), (3, 21), (0, 2), (2, 0), (7, 7)]:
        given = x[first : first + 5], x[second : second + 5]
        assert_close(compiled(*given), function(*given)[:2])
    assert_close(torch.compile(function)(x[1:6], x[9:14]), function(x[1:6], x[9:14]))


def test_each_shape_is_explained_and_their_number_is_bounded(caplog):
    compiled = torch.compile(lambda x: x.sin() * 2, dynamic=True)

    def run():
        for length in range(2, 80):
            x = torch.randn(length, device="tenon")
            assert_close(compiled(x), x.sin() * 2)

    assert [grown("graph_captures", run) for _ in range(2)] == [64, 0]
    *held, rest = tenon.graphs()
    assert "is float32[3], and was float32[2]" in held[1].cause and __file__ in rest.function
    assert rest.calls == 28 and rest.eager_because in caplog.text and "Buckets" in caplog.text


calls = []


@torch.library.custom_op("compile_test::counted", mutates_args=())
def counted(x: torch.Tensor) -> torch.Tensor:
    calls.append(None)
    return x + len(calls)


counted.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: torch.linalg.inv_ex(x + 1)[0], "linalg_inv"),
        (lambda x: (x.cpu() * 2).to("tenon"), "another device"),
        (lambda x: counted(x) - counted(x), "counted"),
    ],
)
def test_what_cannot_be_captured_runs_eagerly_with_its_reason(function, reason, caplog):
    compiled = torch.compile(function, fullgraph=True)
    for x in torch.randn(3, 2, 2, device="tenon"):
        assert grown("eager_runs", lambda x=x: assert_close(compiled(x), function(x))) == 1
    assert [reason in each.eager_because for each in tenon.graphs()] == [True]
    assert caplog.text.count("runs without a graph") == 1


def test_graph_breaks_and_bad_data():
    def function(table, ids):
        rows = table[ids] * 2
        return rows.relu() if rows.sum().item() > 0 else rows.neg()

    compiled, table = torch.compile(function), torch.tensor([1.0, -1.0], device="tenon")
    assert [compiled(table, torch.tensor([i]).to("tenon")).item() for i in (0, 1, 0)] == [2] * 3
    with pytest.raises(IndexError, match="aten::index"):
        compiled(table, torch.tensor([2]).to("tenon"))


def test_checkpointing_and_the_fused_head_are_compiled():
    layer = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5)).to("tenon")
    x, labels = torch.randn(6, 8, device="tenon"), torch.arange(6, device="tenon")

    def function():
        hidden = checkpoint(layer, x, use_reentrant=False)
        return tenon.fused_head(hidden, layer[0].weight, labels)

    found = []
    for run in (function, torch.compile(function, fullgraph=True)):
        torch.manual_seed(1)
        with tenon.at_most(eager_runs=0):
            found.append([torch.autograd.grad(run(), layer.parameters()) for _ in range(3)])
    assert_close(*found)


def test_a_dropped_model_leaves_no_large_memory_behind():
    before = torch.tenon.memory_allocated()
    model = nn.Linear(1024, 1024).to("tenon")
    for _ in range(3):
        torch.compile(model)(torch.ones(512, 1024, device="tenon")).sum().backward()
    del model
    gc.collect()
    assert torch.tenon.memory_allocated() - before < 3 << 20


@pytest.mark.parametrize("sampling", [False, True])
def test_a_static_cache_decodes_with_one_replay_for_each_token(sampling):
    model = tiny.llama(pad_token_id=0).to("tenon").eval()
    for rows in (3, 3, 2):
        ids, found = tiny.tokens(rows, 5).to("tenon"), []
        mask = (torch.arange(5) >= torch.arange(rows)[:, None]).long().to("tenon")
        options = dict(attention_mask=mask, max_new_tokens=9, do_sample=sampling)
        for cache in (None, "static"):
            torch.manual_seed(rows)
            before = tenon.statistics()["graph_replays"]
            with tenon.at_most(eager_runs=0, host_fallbacks=0):
                found.append(model.generate(ids, cache_implementation=cache, **options))
            assert tenon.statistics()["graph_replays"] - before == (8 if cache else 0)
        assert torch.equal(*found)


@pytest.mark.parametrize("compiling", [lambda function: function, torch.compile])
def test_a_captured_step_has_its_backward_pass_and_new_masks(compiling):
    batches, found = torch.randn(6, 4, 8, device="tenon"), []
    for captures in (False, True):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5), nn.Linear(8, 1)).to("tenon")
        optimizer = torch.optim.Adam(model.parameters(), 0.1, capturable=True)
        x, forward = batches[0].clone(), compiling(model)

        def step(x=x, forward=forward, optimizer=optimizer):
            optimizer.zero_grad()
            loss = forward(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        with torch.Stream():
            loss, losses = step(), []  # which keeps autograd's nodes on that stream
        if captures:
            with torch.Stream(), (graph := torch.accelerator.Graph()):
                assert torch.tenon.is_current_stream_capturing()
                loss = step()
        for batch in batches[1:]:
            x.copy_(batch)
            graph.replay() if captures else (loss := step())
            losses.append(loss.item())
        found.append([losses, list(model.parameters())])
    assert_close(*found)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_captured_checkpoint_draws_its_masks_again(reentrant):
    x, masks = torch.ones(32, device="tenon", requires_grad=True), set()
    with torch.tenon.graph(graph := torch.tenon.CUDAGraph()):
        y = checkpoint(nn.Dropout(0.5), x, use_reentrant=reentrant)
        y.sum().backward()
    for _ in range(3):
        graph.replay()
        assert torch.equal(x.grad, y)
        masks.add(tuple(y.tolist()))
    assert len(masks) == 3


def test_a_capture_refuses_what_a_replay_would_get_wrong():
    weight = torch.ones(2, device="tenon", requires_grad=True)
    weight.sum().backward()
    count = torch.tensor(0)
    (compiled := torch.compile(lambda: weight * count.add_(1)))()
    for work, cause in [
        (compiled, "changes or draws tensors on the CPU"),
        (lambda: torch.manual_seed(1), "cannot seed"),
        (torch.optim.Adam([weight]).step, "capturable"),
        (weight.sum().item, "being captured"),
    ]:
        with pytest.raises(RuntimeError, match=cause), torch.tenon.graph(torch.tenon.CUDAGraph()):
            work()
    assert weight.tolist() == [1, 1]


def banded(bias, scores):
    return (bias + scores.mT).contiguous().as_strided((2, 3, 2), (9, 3, 1)) * 1


def with_diagonal(bias, scores):
    return scores[0].t().masked_fill(bias > 0, 0).fill_diagonal_(9)


@torch.library.custom_op("tenon_tests::turned", mutates_args=())
def turned(x: torch.Tensor) -> torch.Tensor:
    """Its result is not laid out as tracing is told."""
    return x.mT.clone(memory_format=torch.contiguous_format).mT if x.is_tenon else x.clone()


turned.register_fake(torch.empty_like)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        banded,
        with_diagonal,
        lambda _, scores: turned(scores).contiguous(),
        lambda _, scores: turned(scores).view(torch.uint8) + 0,
        lambda _, scores: turned(scores).as_strided((2, 3, 2), (9, 3, 1)) * 1,
    ],
)
def test_named_strides_and_those_of_results_are_pytorchs(function, dynamic):
    given = torch.randn(3, 3), torch.randn(2, 3, 3)
    got = torch.compile(function, dynamic=dynamic)(*(each.to("tenon") for each in given))
    assert_close(got, function(*given))
    assert got.stride() == function(*given).stride()
