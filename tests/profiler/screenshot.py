"""Retakes docs/profile.png, for the walk-through in docs/profiling.md. Use a quiet machine."""

import base64
import os
import subprocess
import tempfile
from pathlib import Path

from browser import new_page

ROOT = Path(__file__).resolve().parents[2]
os.environ["PATH"] = f"{ROOT / 'build/bin'}:{os.environ['PATH']}"

with tempfile.TemporaryDirectory() as folder:
    trace, path = Path(folder) / "slow.pftrace", Path(folder) / "slow.html"
    slow = ["tenon-slow", "repeated_work", "padding"]
    subprocess.run(["tenon-prof", "record", "-o", trace, "--", *slow], check=True)
    subprocess.run(["tenon-prof", "report", trace, "--html", path], check=True)
    with new_page() as page:
        page.open(path, height=2000)
        bottom = page.evaluate(
            "document.querySelector('#flame .card').getBoundingClientRect().bottom"
        )
        clip = {"x": 0, "y": 0, "width": 1220, "height": bottom + 6, "scale": 1}
        picture = page.call("Page.captureScreenshot", clip=clip)["data"]
(ROOT / "docs/profile.png").write_bytes(base64.b64decode(picture))
