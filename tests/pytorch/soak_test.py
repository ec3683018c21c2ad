"""Threads train, copy and save on one device, eagerly and compiled, and nothing may grow."""

import pytest
from conftest import BUILD

SOAK = """
import concurrent.futures, copy, gc, os
import tenon, torch

def model():
    nn = torch.nn
    return nn.Sequential(nn.Embedding(16, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 16))

def train(network, forward, batches):
    optimizer = torch.optim.AdamW(network.parameters(), 0.01)
    for ids in batches:
        loss = torch.nn.functional.cross_entropy(forward(ids[0]), ids[1])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss

torch.manual_seed(0)
first = model()
batches = [torch.randint(16, (2, rows)).pin_memory() for rows in (4, 9, 4)]
reference = copy.deepcopy(first)
expected = train(reference, reference, batches).item()
networks = [copy.deepcopy(first).to("tenon") for _ in range(3)]
forwards = [torch.compile(networks[0], dynamic=False), *networks[1:]]
streams = [torch.Stream("tenon") for _ in networks]

def work(thread):
    network, path = networks[thread], f"{thread}.safetensors"
    with streams[thread]:
        network.load_state_dict(first.state_dict())
        given = [each.to("tenon", non_blocking=True) for each in batches]
        loss = train(network, forwards[thread], given)
        saving = tenon.save_in_background(network.state_dict(), path)
        network[0].weight.detach().zero_()
    assert abs(loss.item() - expected) < 1e-4
    saving.wait()
    torch.testing.assert_close(
        tenon.load(path), reference.state_dict(), check_device=False, atol=1e-3, rtol=0
    )

def gauges():
    gc.collect()
    torch.accelerator.synchronize()
    torch.accelerator.empty_cache()
    counts = tenon.statistics()
    exact = counts["live_bytes"], counts["compiles"], len(os.listdir("/proc/self/fd"))
    return exact, int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

rounds, seen = int(os.environ["ROUNDS"]), []
work(0)
with concurrent.futures.ThreadPoolExecutor(3) as threads:
    for number in range(1, rounds + 1):
        list(threads.map(work, range(3)))
        if number in (rounds // 3, rounds):
            seen.append(gauges())
print(seen)
assert seen[0][0] == seen[1][0] and seen[1][1] - seen[0][1] < 8 << 20
"""


@pytest.mark.parametrize(
    ("device", "rounds"),
    [
        ("npusim", 9),
        *(pytest.param(each, 1500, marks=pytest.mark.long) for each in ("cpu", "npusim", "vulkan")),
    ],
)
def test_results_are_right_and_nothing_grows(command, python, device, rounds):
    if f"{device}:0" not in command(BUILD / "bin/tenon", "devices").stdout:
        pytest.skip(f"there is no {device} device here")
    python(SOAK, TENON_DEVICE=device, ROUNDS=rounds)
