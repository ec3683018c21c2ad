"""The models of `tenon-torch-check` on the kernels that the GPU plugins share."""

import pytest
from conftest import BUILD

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    ("plugin", "names"), [("opencl", []), ("vulkan", []), ("cuda", ["llama", "resnet", "t5"])]
)
def test_models_are_right_on_the_gpu_kernels(check, plugin, names):
    """Unless there is a GPU, OpenCL is PoCL and Vulkan is lavapipe. CUDA is the stand-in driver."""
    if not (BUILD / f"lib/tenon/plugins/libtenon_{plugin}.so").exists():
        pytest.skip(f"this build has no {plugin}")
    settings = {"TENON_FALLBACK": "error", "XDG_CACHE_HOME": BUILD / "tests/cache"}
    settings["LD_LIBRARY_PATH"] = BUILD / "tests/stand_in"
    found = check(f"{plugin}:0", "--only", "models", *names, **settings)
    assert found["models"]["native"] == found["models"]["total"] == (len(names) or 26)
