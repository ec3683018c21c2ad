"""The models of `tenon-torch-check`, eager and compiled, on `cpu`, `npusim` and `minimal`."""

import pytest

GENERAL = "npusim:0,operators=general"
LONG = pytest.mark.long


@pytest.mark.parametrize(
    ("device", "names"),
    [
        (GENERAL, []),
        ("cpu", ["llama", "resnet"]),
        ("npusim:0", ["whisper", "unet"]),
        pytest.param("cpu", [], marks=LONG),
        pytest.param("npusim:0", [], marks=LONG),
        pytest.param(f"{GENERAL},one_node_maps=1,f64=0", [], marks=LONG),
    ],
)
def test_models_are_right_with_no_fallback(check, device, names):
    found = check(device, "--only", "models", *names, TENON_FALLBACK="error")["models"]
    assert found["native"] == found["total"] == (len(names) or 26)


@pytest.mark.parametrize(
    ("device", "names"),
    [
        ("npusim:0", ["gpt2"]),
        pytest.param("cpu", [], marks=LONG),
        pytest.param("npusim:0", [], marks=LONG),
    ],
)
def test_compiled_models_are_right_with_no_fallback(check, device, names):
    found = check(device, "--only", "models", "--compile", *names, TENON_FALLBACK="error")
    assert found["models"]["native"] == found["models"]["total"] == (len(names) or 26)


@pytest.mark.parametrize("names", [["gpt2", "resnet"], pytest.param([], marks=LONG)])
def test_models_are_right_on_a_plugin_with_no_kernels(check, names):
    found = check("minimal", "--only", "models", *names)["models"]
    assert (found["right"], found["native"]) == (len(names) or 26, 0)
