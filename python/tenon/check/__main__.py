"""Says how much of PyTorch runs rightly, and natively, on a Tenon device.

It runs 26 tiny models and the samples of PyTorch's operator database, and compares with the CPU.
One is right if all its results agree, and native if it is right and nothing fell back on the CPU.
"""

import argparse
import functools
import json
import os
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

import torch

from .. import runtime
from .._native import C
from .outcome import Check, Outcome, Worker

EXAMPLES = """examples:
  tenon-torch-check npusim:0
  tenon-torch-check mychip --only operators --form gradient add topk"""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tenon-torch-check",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("device", metavar="DEVICE", help="as TENON_DEVICE names it")
    add("names", nargs="*", metavar="NAME", help="models or operators; default: all")
    add("--only", choices=["models", "operators"])
    add("--compile", action="store_true", help="the models, with torch.compile")
    add("--form", default="plain", choices=["plain", "inplace", "out", "gradient", "errors"])
    add("--dtype", default="float32", choices=["float32", "float16", "bfloat16", "int64", "bool"])
    add("--every", type=int, default=1, metavar="N", help="take each Nth operator only")
    add("--right", type=float, default=99, metavar="PERCENT", help="of operators, to exit 0")
    add("--native", type=float, default=0, metavar="PERCENT", help="of each kind, to exit 0")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for each name")
    add("--json", action="store_true")
    add("--version", action="version", version=runtime.version())
    given = parser.parse_intermixed_args()
    if given.every < 1:
        parser.error("--every must be at least 1")
    return given


def work_for(given: argparse.Namespace) -> dict[str, tuple[Check, list[str]]]:
    """Each kind's check and names. Their modules are slow to import, and need the extras."""
    work: dict[str, tuple[Check, list[str]]] = {}
    if given.only != "operators":
        from . import model_checks, models

        compiler = "tenon" if given.compile else None
        check_model = functools.partial(model_checks.check_model, compiler=compiler)
        work["models"] = check_model, list(models.MODELS)
    if given.only != "models":
        from . import operator_checks

        check = functools.partial(operator_checks.check_entry, form=given.form, dtype=given.dtype)
        entries = operator_checks.entries_with(given.form, given.dtype)
        work["operators"] = check, entries if given.names else entries[:: given.every]
    if unknown := set(given.names).difference(*(names for _, names in work.values())):
        raise RuntimeError(f"there is no model or operator {min(unknown)!r} to check in this form")
    return {
        kind: (check, chosen)
        for kind, (check, names) in work.items()
        if (chosen := [name for name in names if not given.names or name in given.names])
    }


def survey(kind: str, check: Check, names: Sequence[str], timeout: float) -> dict[str, Any]:
    worker = Worker(check, timeout)
    outcomes: dict[str, Outcome] = {}
    for done, name in enumerate(names):
        if sys.stderr.isatty():
            print(f"\r\033[K{kind}: {done} of {len(names)}, {name}", end="", file=sys.stderr)
        if (outcome := worker.run(name)).trials:
            outcomes[name] = outcome
    worker.stop()
    if sys.stderr.isatty():
        print("\r\033[K", end="", file=sys.stderr)
    wrong = {
        name: {"trials": each.trials, "failed": each.failed, "reason": each.reason}
        for name, each in outcomes.items()
        if each.failed
    }
    on_host = [name for name, each in outcomes.items() if each.fallbacks and not each.failed]
    right = len(outcomes) - len(wrong)
    counts = {"total": len(outcomes), "right": right, "native": right - len(on_host)}
    return {**counts, "wrong": wrong, "fell_back": on_host}


def share(found: dict[str, Any], count: str) -> float:
    return float(100 * found[count] / max(found["total"], 1))


def show(kind: str, found: dict[str, Any]) -> None:
    print(
        f"\n{kind.capitalize()}: {found['right']} of {found['total']} are right"
        f" ({share(found, 'right'):.1f}%), and {found['native']} are native"
        f" ({share(found, 'native'):.1f}%)."
    )
    for name, each in found["wrong"].items():
        print(f"  Wrong: {name}, in {each['failed']} of {each['trials']}. {each['reason']}")
    if found["fell_back"]:
        names = "Fell back on the CPU: " + ", ".join(found["fell_back"])
        print(textwrap.fill(names, 100, initial_indent="  ", subsequent_indent="    "))


def main() -> int:
    given = parse()
    try:
        if "TENON_LOG" not in os.environ:
            runtime.configure("TENON_LOG", "error")
        runtime.use(given.device)
        work = work_for(given)
        results = {kind: survey(kind, *each, given.timeout) for kind, each in work.items()}
    except ModuleNotFoundError as error:
        sys.exit(f"tenon-torch-check: it needs {error.name}; install 'torch-tenon[check]'")
    except (RuntimeError, ValueError) as error:
        sys.exit(f"tenon-torch-check: {error}")
    except KeyboardInterrupt:
        return 130
    device = C.device_names()[0]
    if given.json:
        print(json.dumps({"device": device, "torch": torch.__version__, **results}, indent=1))
    else:
        print(f"PyTorch {torch.__version__} on {device}")
        for kind, found in results.items():
            show(kind, found)
        if any(found["fell_back"] for found in results.values()):
            print("\nWith TENON_LOG=warning, each fallback names the kernel that it lacked.")
    passes = all(
        share(found, "right") >= (100 if kind == "models" else given.right)
        and share(found, "native") >= given.native
        for kind, found in results.items()
    )
    return 0 if passes else 1


if __name__ == "__main__":
    sys.exit(main())
