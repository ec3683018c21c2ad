"""What became of one model or operator, and running it where a crash does no harm."""

import contextlib
import dataclasses
import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch

from .. import runtime


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


@dataclasses.dataclass
class Outcome:
    trials: int = 0
    failed: int = 0
    reason: str = ""  # of the first failure
    fallbacks: int = 0

    def fail(self, reason: str) -> None:
        self.failed += 1
        self.reason = self.reason or " ".join(reason.split())[:200]

    @contextlib.contextmanager
    def trial(self, name: str) -> Iterator[None]:
        self.trials += 1
        try:
            yield
        except Exception as error:
            self.fail(f"{name}: {type(error).__name__}: {error}")


Check = Callable[[str, Outcome], None]


def _serve(connection: Connection, check: Check) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # On some processors PyTorch's oneDNN has no bfloat16 LSTM, and the reference would fail.
    torch._C._set_mkldnn_enabled(False)
    try:
        torch.ones(1).to("tenon")
    except RuntimeError as error:
        connection.send(str(error))
        return
    connection.send(None)
    while True:
        outcome, before = Outcome(), runtime.statistics()["host_fallbacks"]
        check(connection.recv(), outcome)
        outcome.fallbacks = runtime.statistics()["host_fallbacks"] - before
        connection.send(outcome)


class Worker:
    """A child that runs checks, and is started again when it dies. Only it opens the device."""

    def __init__(self, check: Check, timeout: float) -> None:
        self.check, self.timeout = check, timeout
        self.process: Any = None

    def start(self) -> None:
        context = multiprocessing.get_context("fork")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, self.check), daemon=True)
        self.process.start()
        theirs.close()
        try:
            problem = self.connection.recv()
        except EOFError:
            problem = "the process crashed as it opened the device"
        if problem is not None:
            raise RuntimeError(problem)

    def run(self, name: str) -> Outcome:
        if self.process is None:
            self.start()
        self.connection.send(name)
        outcome = Outcome(trials=1)
        try:
            if self.connection.poll(self.timeout):
                answer: Outcome = self.connection.recv()
                return answer
            outcome.fail(f"no answer in {self.timeout:g} s")
        except EOFError:
            self.process.join()
            outcome.fail(f"crashed with status {self.process.exitcode}")
        self.stop()
        return outcome

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None
