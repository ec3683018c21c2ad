"""A script to try the profiler on: it makes one mistake, or with --mended follows the advice.

tenon-prof record -- python slow.py unfused_chain
tenon-prof record -- torchrun --nproc-per-node 2 slow.py late_rank
"""

import argparse
from collections.abc import Callable

import tenon
import torch
from torch import Tensor, distributed, nn

Step = Callable[[], Tensor]


class Projection(nn.Module):
    """Its weight is stored the other way round."""

    def __init__(self, mended: bool) -> None:
        super().__init__()
        self.stored = torch.randn(1024, 1024, device="tenon") / 32
        self.kept = self.stored.t().contiguous() if mended else None

    def forward(self, x: Tensor) -> Tensor:
        weight = self.stored.t().contiguous() if self.kept is None else self.kept
        return nn.functional.linear(x, weight)


def repeated_work(mended: bool) -> Step:
    model = nn.Sequential(Projection(mended), nn.Tanh())
    return lambda: model(torch.rand(4, 1024, device="tenon"))


def unfused_chain(mended: bool) -> Step:
    def mix(x: Tensor) -> Tensor:
        return x.copy_((0.5 * x * (1 + x) - 0.25).abs() / 2)

    state = torch.rand(2048, 1024, device="tenon")
    run = torch.compile(mix) if mended else mix
    return lambda: run(state)


def late_rank(mended: bool) -> Step:
    """The last rank gets the long samples."""
    distributed.init_process_group()
    is_last = distributed.get_rank() == distributed.get_world_size() - 1
    tokens = 1024 if mended else 2032 if is_last else 16
    model = nn.parallel.DistributedDataParallel(nn.Linear(512, 512).to("tenon"))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> Tensor:
        x = torch.randn(tokens, 512, device="tenon")
        for _ in range(4):
            x = model.module(x)
        loss: Tensor = nn.functional.mse_loss(model(x), x.detach())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


MISTAKES = {each.__name__: each for each in (repeated_work, unfused_chain, late_rank)}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("kind", choices=MISTAKES)
parser.add_argument("--mended", action="store_true")
parser.add_argument("--steps", type=int, default=30)
given = parser.parse_args()

torch.manual_seed(0)
step = MISTAKES[given.kind](given.mended)
step()
for _ in range(given.steps):
    tenon.mark_step()
    step()
    torch.accelerator.current_stream().synchronize()
if distributed.is_initialized():
    distributed.destroy_process_group()
