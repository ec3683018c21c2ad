"""The things that users do with a model, done on one device."""

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .models import Case, seed
from .outcome import require

Results = dict[str, Tensor]

NEW_TOKENS = 5


@torch.no_grad()
def descend(parameters: list[Tensor], gradients: list[Tensor], rate: Tensor) -> None:
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.sub_(gradient * rate)


class Runner:
    """Runs a case on one device. Results come back as CPU tensors, by name."""

    def __init__(self, case: Case, device: torch.device, compiler: str | None = None) -> None:
        self.case, self.device, self.compiler = case, device, compiler

    def place(self, tree: Any) -> Any:
        return tree_map_only(torch.Tensor, lambda x: x.to(self.device, copy=True), tree)

    def fetch(self, results: Mapping[str, Tensor]) -> Results:
        for name, x in results.items():
            require(x.device.type == self.device.type, f"{name} is on {x.device}")
        return {name: x.detach().cpu() for name, x in results.items()}

    def model(self) -> Any:
        return copy.deepcopy(self.case.model).to(self.device).eval()

    def learner(self, dropout: bool = False) -> Any:
        net = self.model().train(dropout)
        for module in net.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.RNNBase):
                module.train()
        return net

    def compile(self, *functions: Any) -> Sequence[Any]:
        """Forgets all that was compiled before."""
        if not self.compiler:
            return functions
        torch.compiler.reset()
        return [torch.compile(function, backend=self.compiler) for function in functions]

    def call(self, net: Any) -> Any:
        (net,) = self.compile(net)
        return net(**self.place(self.case.inputs))

    def loss(self, result: Any) -> Any:
        if result.get("loss") is None:
            return (result[self.case.output].float() - 0.25).abs().pow(3).mean()
        return result["loss"]

    @staticmethod
    def learnt(net: Any) -> Results:
        """An unused parameter has no gradient when eager, and zeros when compiled."""
        trained = [(name, p) for name, p in net.named_parameters() if p.requires_grad]
        results = {name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in trained}
        results.update((name, x) for name, x in net.named_buffers() if "running_" in name)
        return results

    def forward(self) -> Results:
        net = self.model()
        with torch.no_grad():
            output = self.call(net)[self.case.output]
        return self.fetch({"output": output})

    def backward(self, dropout_seed: int | None = None, amp: bool = False) -> Results:
        net = self.learner(dropout_seed is not None)
        seed(dropout_seed or 0)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=amp):
            result = self.call(net)
        loss = self.loss(result)
        loss.backward()
        results = self.learnt(net)
        if amp:
            results["output"] = result[self.case.output]
        return self.fetch(dict(results, loss=loss))

    def adamw(self, gradients: Results) -> Results:
        parameters = {n: p for n, p in self.model().named_parameters() if n in gradients}
        before = self.fetch({name: p.clone() for name, p in parameters.items()})
        optimizer = torch.optim.AdamW(parameters.values(), lr=0.05, weight_decay=0.1)
        for factor in (1, -0.5):
            for name, parameter in parameters.items():
                parameter.grad = self.place(gradients[name] * factor)
            nn.utils.clip_grad_norm_(parameters.values(), 1.0)
            optimizer.step()
        return {name: x - before[name] for name, x in self.fetch(parameters).items()}

    def reuse(self, rates: Sequence[float]) -> Results:
        """No output is copied or read before the last call is over."""
        net = self.learner()
        results: Results = {}
        compiled, step = self.compile(net, descend)
        batches = itertools.cycle(self.case.batches)

        def call(label: str) -> Any:
            result = compiled(**self.place(next(batches)))
            results[f"output of {label}"] = result[self.case.output]
            results[f"loss of {label}"] = loss = self.loss(result)
            return loss

        def collect(label: str) -> None:
            results.update((f"{n} after {label}", x.clone()) for n, x in self.learnt(net).items())
            net.zero_grad()

        seed(0)
        for number, rate in enumerate(rates):
            call(f"step {number}").backward()
            parameters = [p for p in net.parameters() if p.grad is not None]
            step(parameters, [p.grad for p in parameters], torch.tensor(rate))
            net.zero_grad()
        with torch.no_grad():
            for number in range(3):
                call(f"inference {number}")
        net.load_state_dict(self.case.model.state_dict())
        with torch.no_grad():
            call("inference after loading")
        (call("the first of two") + 0.5 * call("the second of two")).backward()
        collect("two forwards")
        for number in range(2):
            call(f"accumulation {number}").backward()
        collect("accumulation")
        return self.fetch(results)

    def redraws(self) -> bool:
        """Whether the loss of one input still changes in training mode, once calls are replays."""
        (net,) = self.compile(self.learner(dropout=True))
        losses = []
        seed(0)
        for _ in range(32):  # where whole paths are dropped, and rarely, many calls agree
            numpy.random.seed(0)
            loss = self.loss(net(**self.place(self.case.inputs)))
            loss.backward()
            losses.append(loss.item())
            if len(losses) > 3 and not math.isclose(*losses[-2:], rel_tol=1e-6):
                return True
        return False

    def generate(self, draw: int = 0, **options: Any) -> Results:
        net, prompt = self.model(), self.place(self.case.prompt)
        options.update(max_new_tokens=NEW_TOKENS, min_new_tokens=NEW_TOKENS)
        options.update(return_dict_in_generate=True, output_logits=True, output_scores=True)
        seed(draw)
        result = net.generate(**prompt, **options)
        results = {"tokens": result["sequences"][:, -NEW_TOKENS:]}
        if "num_beams" in options:  # beams that tie may swap their rows of logits
            return self.fetch(dict(results, scores=result["sequences_scores"]))
        return self.fetch(dict(results, logits=torch.stack(result["logits"], 1)))
