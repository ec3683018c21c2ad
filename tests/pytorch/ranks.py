"""What each rank of distributed_test.py runs: `ranks.py JOB...`. Rank 0 prints the results."""

import json
import os
import signal
import sys

import pytest
import tenon
import tiny
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from tiny import assert_close
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

RANK, SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
BATCHES = tiny.tokens(32).view(8, 4, -1)


def train(model, optimizer, steps):
    losses = []
    for step in steps:
        ids = BATCHES[step].chunk(SIZE)[RANK].to("tenon")
        loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if SIZE > 1:
            dist.all_reduce(loss := loss.detach())
        losses.append(loss.item() / SIZE)
    return losses


def with_optimizer(model):
    return model, torch.optim.AdamW(model.parameters(), 0.01)


def replicated(**settings):
    model = tiny.llama().to("tenon")
    if SIZE == 1:
        return model
    return torch.nn.parallel.DistributedDataParallel(model, [model.device], **settings)


def sharded():
    model = tiny.llama().to("tenon")
    for part in [*model.model.layers, model] if SIZE > 1 else []:
        fully_shard(part)
    return model


def ddp():
    return train(*with_optimizer(replicated(bucket_cap_mb=0.01)), range(8))


def compiled_ddp():
    return train(*with_optimizer(torch.compile(replicated())), range(8))


def save(model, optimizer, folder):
    dcp.save(dict(enumerate_state(model, optimizer)), checkpoint_id=folder)


def load(model, optimizer, folder):
    dcp.load(state := dict(enumerate_state(model, optimizer)), checkpoint_id=folder)
    set_state_dict(model, optimizer, **state)


def enumerate_state(model, optimizer):
    names = "model_state_dict", "optim_state_dict"
    return zip(names, get_state_dict(model, optimizer), strict=True)


def fsdp():
    """The second half runs on a new model, from a checkpoint."""
    first, second = with_optimizer(sharded()), with_optimizer(sharded())
    losses = train(*first, range(4))
    save(*first, f"sharded{SIZE}")
    load(*second, f"sharded{SIZE}")
    return losses + train(*second, range(4, 8))


def killed():
    """Rank 1 dies in the first run, after a checkpoint."""
    run = with_optimizer(sharded())
    if os.path.exists("halfway/.metadata"):
        load(*run, "halfway")
        return train(*run, range(4, 8))
    train(*run, range(4))
    save(*run, "halfway")
    train(*run, [4])
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return train(*run, range(5, 8))


def trainer():
    arguments = transformers.TrainingArguments(
        f"trainer{SIZE}",
        max_steps=6,
        per_device_train_batch_size=4 // SIZE,
        learning_rate=0.01,
        logging_steps=1,
        disable_tqdm=True,
    )
    rows = [{"input_ids": ids, "labels": ids} for ids in tiny.tokens(16)]
    run = transformers.Trainer(tiny.llama(), arguments, train_dataset=rows, eval_dataset=rows)
    run.train()
    device = torch.device("tenon", int(os.environ.get("LOCAL_RANK", 0)))
    assert (arguments.world_size, run.model.device) == (SIZE, device)
    losses = [each["loss"] for each in run.state.log_history if "loss" in each]
    return [*losses, run.evaluate()["eval_loss"]]


def head():
    torch.manual_seed(0)
    hidden, weight, bias = (torch.randn(shape).to("tenon") for shape in [(6, 8), (11, 8), (11,)])
    labels = torch.tensor([0, 10, -100, 3, 4, 7], device="tenon")
    own = [slice(4), slice(4, None)][RANK] if SIZE > 1 else slice(None)
    given = [each.clone().requires_grad_() for each in (hidden, weight[own], bias[own])]
    group = dist.group.WORLD if SIZE > 1 else None
    loss = tenon.fused_head(given[0], given[1], labels, given[2], group=group)
    loss.backward()
    gradients = given[0].grad, given[1].grad[:4], given[2].grad[:4]
    return torch.cat([each.flatten() for each in (loss, *gradients)]).tolist()


def norm():
    x = (torch.randn(6, 3, 5, generator=torch.manual_seed(0)) * 2 + 1).to("tenon").requires_grad_()
    own = [slice(2), slice(2, None)][RANK] if SIZE > 1 else slice(None)
    layer = torch.nn.SyncBatchNorm(3).to("tenon")
    (y := layer(x[own])).pow(3).sum().backward()
    if SIZE > 1:
        dist.all_reduce(layer.weight.grad)
    found = y[:2], x.grad[:2], layer.weight.grad, layer.running_mean, layer.running_var
    return torch.cat([each.flatten() for each in found]).tolist()


def exchanges(device):
    mine = torch.arange(4.0, device=device) + 10 * RANK
    found = [mine.clone() for _ in range(6)] + [torch.zeros(4, device=device), mine[:2] * 0]
    rows = [torch.zeros_like(mine) for _ in range(SIZE)]
    works = [
        dist.all_reduce(found[0], dist.ReduceOp.MAX, async_op=True),
        dist.all_reduce(on_host := torch.ones(3), async_op=True),
        dist.broadcast(found[1], 1, async_op=True),
        dist.all_gather(rows, mine, async_op=True),
        dist.all_to_all_single(found[2], mine, async_op=True),
        dist.scatter(found[3], [mine, -mine] if RANK == 0 else None, async_op=True),
        dist.reduce_scatter_tensor(found[7], mine, async_op=True),
        *dist.batch_isend_irecv(
            [dist.P2POp(dist.isend, mine, 1 - RANK), dist.P2POp(dist.irecv, found[6], 1 - RANK)]
        ),
    ]
    for work in works:
        work.wait()
    assert works[0].get_future().done()
    dist.barrier()
    with torch.inference_mode():
        dist.all_reduce(halves := mine.bfloat16())
    dist.all_gather_object(names := [None] * SIZE, f"rank {RANK}")
    assert names == ["rank 0", "rank 1"]
    return [*found, *rows, on_host, halves]


def overlapping():
    """Rank 1 joins a collective only once rank 0, which has begun it, has computed something."""
    store, x = dist.group.WORLD.get_group_store(), torch.ones(2, device="tenon")
    if RANK == 1:
        store.wait(["computed"])
    work = dist.all_reduce(x, async_op=True)
    if RANK == 0:
        assert torch.ones(3, device="tenon").sum().item() == 3 and not work.is_completed()
        store.set("computed", "yes")
    work.wait()
    assert x.tolist() == [2, 2]


def short_message():
    """A receiver keeps the rest of its tensor, and hears no more of bad data that it knows."""
    if RANK == 0:
        for _ in range(2):
            dist.send(torch.ones(2, device="tenon"), 1)
        return
    dist.recv(room := torch.arange(4.0, device="tenon") + 5, 0)
    assert room.tolist() == [1, 1, 7, 8]
    spoilt = room[torch.tensor([0, 9], device="tenon")]
    with pytest.raises(IndexError):
        torch.tenon.synchronize()
    dist.recv(spoilt, 0)
    assert spoilt.tolist() == [1, 1]


def collectives():
    if SIZE > 1:
        assert torch.tenon.current_device() == RANK
        assert_close(exchanges("tenon"), exchanges("cpu"), 0)
        overlapping()
        short_message()
    return []


def bad_data():
    """Rank 1 neither sends what came from bad data, nor lets a later tensor take its place."""
    values = torch.ones(2, device="tenon")[torch.tensor([2 * RANK], device="tenon")]
    errors = []
    for tensor in [values, torch.ones(1, device="tenon")][: RANK + 1]:
        try:
            dist.all_reduce(tensor)
        except (IndexError, RuntimeError) as error:
            errors.append(isinstance(error, IndexError))
    assert errors == [[False], [True, True]][RANK]
    print("all failed", flush=True)
    os._exit(0)


if SIZE > 1 and sys.argv[1] != "trainer":
    dist.init_process_group()
results = {job: globals()[job]() for job in sys.argv[1:]}
assert tenon.statistics()["host_fallbacks"] == 0
if RANK == 0:
    print(json.dumps(results))
if SIZE > 1:
    dist.barrier()
    dist.destroy_process_group()
