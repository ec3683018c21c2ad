"""Runs the samples of PyTorch's own operator database on the device, and compares with the CPU.

plain     the function
inplace   its in-place variant
out       with out=, which has gaps that must stay untouched wherever the CPU manages that
gradient  the inputs' gradients, for a fixed random cotangent
errors    bad inputs: the call, or reading its results, must raise the CPU's very type of error

Inputs keep their strides, offsets and shared storage on the device. Where results are random or
uninitialised, values are not compared. A sample that the CPU refuses is left out.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import SampleInput
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from .outcome import Outcome

Tolerance = tuple[float, float]

ENTRIES = {entry.full_name: entry for entry in op_db}
UNINITIALISED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}
# Relative and absolute. Looser than PyTorch's defaults, since a device sums in another order.
TOLERANCES = {"float32": (1e-4, 1e-4), "float16": (1e-2, 1e-2), "bfloat16": (5e-2, 5e-2)}
# Whether an entry has the form, in a dtype.
FORMS: dict[str, Callable[[Any, torch.dtype], bool]] = {
    "plain": lambda entry, dtype: True,
    "inplace": lambda entry, dtype: entry.inplace_variant is not None,
    "out": lambda entry, dtype: entry.supports_out,
    "gradient": lambda entry, dtype: dtype in entry.supported_backward_dtypes("cpu"),
    "errors": lambda entry, dtype: entry.error_inputs_func is not None,
}
CPU, DEVICE = torch.device("cpu"), torch.device("tenon")
FILLER = 7  # what out= holds before the call


def place(tree: Any, device: torch.device) -> Any:
    """A copy of a sample on `device`, in which views are the same views of copied storage."""
    storages: dict[tuple[int, torch.dtype], Tensor] = {}

    def move(x: Any) -> Any:
        if isinstance(x, torch.device) or (isinstance(x, str) and x == "cpu"):
            return device
        if not isinstance(x, torch.Tensor):
            return x
        if x.layout != torch.strided or x.is_conj() or x.is_neg():
            return x.to(device, copy=True)
        storage = x.untyped_storage()
        key = (storage.data_ptr(), x.dtype)
        if key not in storages:
            storages[key] = x.new_empty(0).set_(storage).to(device, copy=True)
        return storages[key].as_strided(x.shape, x.stride(), x.storage_offset())

    # Unlike tree_map, this leaves a torch.Size as it is.
    return tree_map(move, tree, is_leaf=lambda x: isinstance(x, torch.Size))


def tensors(tree: Any) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if torch.is_tensor(x)]


def operands(entry: Any, sample: Any, device: torch.device) -> Any:
    first, rest, named = place((sample.input, sample.args, sample.kwargs), device)
    if entry.name == "tensor_split":  # its indices must stay on the CPU
        rest = sample.args
    return first, rest, named


def gradients(entry: Any, sample: Any, first: Any, rest: Any, named: Any) -> list[Tensor]:
    originals = tensors((sample.input, sample.args, sample.kwargs))
    pairs = zip(tensors((first, rest, named)), originals, strict=True)
    inputs = [x.requires_grad_() for x, original in pairs if original.requires_grad]
    results = sample.output_process_fn_grad(entry(first, *rest, **named))
    results = [x.to_dense() for x in tensors(results) if x.requires_grad]
    generator = torch.Generator().manual_seed(0)
    cotangents = [
        torch.randn(x.shape, dtype=x.dtype, generator=generator).to(x.device) for x in results
    ]
    return list(torch.autograd.grad(results, inputs, cotangents, materialize_grads=True))


def run(entry: Any, sample: Any, device: torch.device, form: str = "plain") -> Any:
    """The results, and the inputs afterwards."""
    first, rest, named = operands(entry, sample, device)
    torch.manual_seed(0)
    if form == "gradient":
        return gradients(entry, sample, first, rest, named), tree_leaves((first, rest))
    results = (entry.inplace_variant if form == "inplace" else entry)(first, *rest, **named)
    outs = tensors(named["out"]) if form == "out" else []
    return tree_leaves(results), tree_leaves((first, rest, outs, [x._base for x in outs]))


def with_out(entry: Any, sample: Any, tolerance: Tolerance) -> Any:
    """The sample with out=. The CPU refuses some gaps, and silently mishandles others."""
    expected, _ = run(entry, sample, CPU)

    def given(outs: list[Tensor]) -> Any:
        named = dict(sample.kwargs, out=outs[0] if len(outs) == 1 else tuple(outs))
        return SampleInput(sample.input, args=sample.args, kwargs=named)

    wholes = [torch.full((*x.shape, 2), FILLER, dtype=x.dtype) for x in expected]
    gapped = given([whole[..., 1] for whole in wholes])
    try:
        _, after = run(entry, gapped, CPU, "out")
        after = [x.view(w.shape) for x, w in zip(after[-len(wholes) :], wholes, strict=True)]
        compare([x[..., 0] for x in after], [w[..., 0] for w in wholes], tolerance, values=True)
        values = has_values(entry) and not is_random(entry, sample)
        compare([x[..., 1] for x in after], expected, tolerance, values)
    except Exception:
        return given([torch.full(x.shape, FILLER, dtype=x.dtype) for x in expected])
    return gapped


def has_values(entry: Any) -> bool:
    return entry.name not in UNINITIALISED and not entry.has_nondeterministic_output


def is_random(entry: Any, sample: Any, form: str = "plain") -> bool:
    """Whether the call draws random numbers. Some entries reseed, so the state's value is moot."""

    class Watch(TorchDispatchMode):
        drew = False

        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            seeded = torch.Tag.nondeterministic_seeded in op.tags
            before = torch.get_rng_state()
            result = op(*args, **(kwargs or {}))
            self.drew |= seeded and not torch.equal(before, torch.get_rng_state())
            return result

    with Watch() as watch:  # type: ignore[no-untyped-call]
        run(entry, sample, CPU, form)
    return bool(watch.drew)


def compare(got: Any, expected: Any, tolerance: Tolerance, values: bool) -> None:
    if len(got) != len(expected):
        raise AssertionError(f"{len(got)} results, not {len(expected)}")
    for have, want in zip(got, expected, strict=True):
        if isinstance(want, torch.Tensor):
            have = have.cpu()
            if (have.shape, have.dtype) != (want.shape, want.dtype):
                raise AssertionError(f"{have.dtype} {have.shape}, not {want.dtype} {want.shape}")
            inexact = want.is_floating_point() or want.is_complex()
        elif not (inexact := isinstance(want, float | complex)):
            if have != want:
                raise AssertionError(f"{have!r}, not {want!r}")
            continue
        if values:
            rtol, atol = tolerance if inexact else (0, 0)
            torch.testing.assert_close(have, want, equal_nan=True, rtol=rtol, atol=atol)


def check_sample(entry: Any, sample: Any, form: str, dtype: str) -> bool:
    """False if the CPU refuses the sample. Raises if the device gets it wrong."""
    device, tolerance = DEVICE, TOLERANCES.get(dtype, TOLERANCES["float32"])
    try:
        if form == "out":
            sample = with_out(entry, sample, tolerance)
        expected, expected_inputs = run(entry, sample, CPU, form)
    except Exception:
        return False
    got, got_inputs = run(entry, sample, device, form)
    given_device = "device" in sample.kwargs or any(torch.is_tensor(x) for x in got_inputs)
    if given_device and entry.name not in ("cpu", "to"):
        for x in tensors(got):
            if x.device.type != device.type:
                raise AssertionError(f"a result is on {x.device}")
    compare(got, expected, tolerance, values=False)
    if not has_values(entry):
        return True
    try:
        compare(got, expected, tolerance, values=True)
        pairs = zip(got_inputs, expected_inputs, strict=True)
        for have, want in pairs:
            if torch.is_tensor(want):
                compare([have], [want], tolerance, values=True)
    except AssertionError:
        if not is_random(entry, sample, form):
            raise
    return True


def raised(entry: Any, sample: Any, device: torch.device) -> Exception | None:
    """What the call raises, or None. A device may tell only when something is read back."""
    first, rest, named = operands(entry, sample, device)
    try:
        for x in tensors((entry(first, *rest, **named), first, rest, named)):
            x.cpu()
    except Exception as error:
        return error
    return None


def check_error(entry: Any, sample: Any) -> bool:
    """False if the CPU accepts the sample. Raises unless the device refuses it in the same way."""
    if (expected := raised(entry, sample, CPU)) is None:
        return False
    got = raised(entry, sample, DEVICE)
    if got is None:
        raise AssertionError(f"no error, but the CPU has {expected!r}")
    if type(got) is not type(expected):
        raise AssertionError(f"not {type(expected).__name__}, but {got!r}")
    if torch.ones(2).to(DEVICE).add(1).tolist() != [2, 2]:
        raise AssertionError("the device is wrong after the error")
    return True


def entries_with(form: str, dtype: str) -> list[str]:
    chosen = getattr(torch, dtype)
    return [
        name
        for name, entry in ENTRIES.items()
        if (chosen in entry.supported_dtypes("cpu") or form == "errors")
        and FORMS[form](entry, chosen)
    ]


def check_entry(name: str, outcome: Outcome, form: str, dtype: str) -> None:
    entry = ENTRIES[name]
    torch.manual_seed(0)
    if form == "errors":
        samples = (bad.sample_input for bad in entry.error_inputs("cpu"))
    else:
        samples = entry.sample_inputs("cpu", getattr(torch, dtype), form == "gradient")
    for number, sample in enumerate(samples):
        with outcome.trial(f"sample {number}"):
            counts = (
                check_error(entry, sample)
                if form == "errors"
                else check_sample(entry, sample, form, dtype)
            )
            outcome.trials -= not counts
