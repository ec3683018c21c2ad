"""The Python of each page of the manual runs, as one script."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.S | re.M)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCRIPTS = {page.name: "\n".join(BLOCK.findall(page.read_text())) for page in PAGES}


@pytest.mark.parametrize("page", [page for page, script in SCRIPTS.items() if script])
def test_the_pages_python_runs(python, page):
    script = SCRIPTS[page]
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    done = python(
        f"import torch; torch.manual_seed(0)\n{script}",
        before=launcher if "init_process_group" in script else (),
        TENON_DEVICE="npusim",
        TENON_FALLBACK="error",
    )
    if "print(loss.item())" in script:
        assert float(done.stdout) < 0.1
