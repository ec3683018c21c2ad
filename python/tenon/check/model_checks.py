"""Compares what a model does on the device with what it does on the CPU.

forward   the outputs in eval mode
backward  the loss, every gradient and the batch norms' statistics
adamw     clipping and two steps from the CPU's gradients: each parameter's change
dropout   training mode: one seed gives one result, and the gradients are finite
amp       bfloat16 autocast: the loss and the gradients' direction are near float32's
reuse     many calls of one model, with changing inputs, rates and masks
greedy    tokens and logits
beam      tokens and scores
sample    seeds decide the tokens, and the CPU agrees that each is among the top k
"""

import functools
import math
from typing import Any

import numpy
import torch
import transformers as hf
from torch import Tensor, nn
from torch.nn import functional

from .models import build
from .outcome import Outcome, require
from .runner import Results, Runner

TOLERANCE = 1e-3
TOP_K = 8
RATES = (0.04, 0.01, 0.08, 0.02)  # over the gradient's norm


def compare(got: Results, expected: Results, tolerance: float = TOLERANCE) -> float:
    """The worst error. A tensor of mere rounding noise is judged by the size of its fellows."""
    require(got.keys() == expected.keys(), f"only one has {sorted(got.keys() ^ expected.keys())}")
    sizes = {name: x.abs().max().item() for name, x in expected.items() if x.is_floating_point()}
    floor = 0.01 * numpy.median(list(sizes.values())) + 1e-30
    worst = 0.0
    for name, want in expected.items():
        have = got[name]
        kinds = [f"{x.dtype}{list(x.shape)}" for x in (have, want)]
        require(kinds[0] == kinds[1], f"{name} is {kinds[0]}, not {kinds[1]}")
        if name not in sizes:
            require(torch.equal(have, want), f"{name}: {have.tolist()}, not {want.tolist()}")
            continue
        error = (have - want).abs().max().item() / max(sizes[name], floor)
        require(error <= tolerance, f"{name} is off by {error:.1e}")  # NaN fails too
        worst = max(worst, error)
    return worst


class Checks:
    """Each check gives its worst error, or raises."""

    ALWAYS = ("forward", "backward", "adamw", "dropout", "amp", "reuse")
    GENERATING = ("greedy", "beam", "sample")

    def __init__(self, cpu: Runner, device: Runner) -> None:
        self.cpu, self.device = cpu, device

    @functools.cached_property
    def gradients(self) -> Results:
        return self.cpu.backward()

    def forward(self) -> float:
        return compare(self.device.forward(), self.cpu.forward())

    def backward(self) -> float:
        return compare(self.device.backward(), self.gradients)

    def adamw(self) -> float:
        return compare(self.device.adamw(self.gradients), self.cpu.adamw(self.gradients))

    def dropout(self) -> float:
        def varies(runner: Runner, first: Results) -> bool:
            return not torch.allclose(first["loss"], runner.backward(2)["loss"], 1e-6, 0)

        first = self.device.backward(1)
        error = compare(self.device.backward(1), first)
        if varies(self.cpu, self.cpu.backward(1)):
            require(varies(self.device, first), "the seed has no effect")
        return error

    def amp(self) -> float:
        got, expected = self.device.backward(amp=True), self.gradients
        dtype = self.cpu.backward(amp=True)["output"].dtype
        require(got["output"].dtype == dtype, f"the output is {got['output'].dtype}, not {dtype}")
        names = [name for name in expected if name != "loss" and "running_" not in name]
        a, b = (torch.cat([each[name].flatten() for name in names]) for each in (got, expected))
        cosine = functional.cosine_similarity(a, b, 0).item()
        require(cosine > 0.9, f"the gradients' cosine with float32's is {cosine:.2f}")
        return compare({"loss": got["loss"].float()}, {"loss": expected["loss"]}, 0.05)

    def reuse(self) -> float:
        gradients = [x for n, x in self.gradients.items() if n != "loss" and "running_" not in n]
        norm = nn.utils.get_total_norm(gradients).item()
        rates = [rate / norm for rate in RATES]
        error = compare(self.device.reuse(rates), self.cpu.reuse(rates))
        if self.cpu.redraws():
            require(self.device.redraws(), "successive calls draw the same random numbers")
        return error

    def greedy(self) -> float:
        return compare(self.device.generate(), self.cpu.generate())

    def beam(self) -> float:
        options: dict[str, Any] = dict(num_beams=3, no_repeat_ngram_size=2, repetition_penalty=1.2)
        return compare(self.device.generate(**options), self.cpu.generate(**options))

    def sample(self) -> float:
        options: dict[str, Any] = dict(do_sample=True, temperature=3.0, top_k=TOP_K, top_p=0.95)
        first, again, other = (self.device.generate(draw, **options) for draw in (1, 1, 2))
        drawn = first["tokens"]
        require(torch.equal(drawn, again["tokens"]), "one seed gave two results")
        require(not torch.equal(drawn, other["tokens"]), "the seed has no effect")
        columns = iter(drawn.T)

        def dictate(_: Tensor, scores: Tensor) -> Tensor:
            return torch.full_like(scores, -math.inf).scatter(1, next(columns)[:, None], 0)

        expected = self.cpu.generate(logits_processor=hf.LogitsProcessorList([dictate]))
        logits = expected["logits"]
        ranks = (logits > logits.gather(2, drawn[:, :, None]) + 1e-3).sum(2)
        require(ranks.max() <= TOP_K, "a token is not among the top k")  # the end token is barred
        return compare(first, expected)


def check_model(name: str, outcome: Outcome, compiler: str | None = None) -> None:
    hf.logging.set_verbosity_error()
    case = build(name)
    checks = Checks(
        Runner(case, torch.device("cpu")), Runner(case, torch.device("tenon"), compiler)
    )
    for check in Checks.ALWAYS + (Checks.GENERATING if case.prompt else ()):
        with outcome.trial(check):
            getattr(checks, check)()
