"""check_page.py TENON_PROF NAMES_TRACE OLD_TRACE TENON_SLOW: uses pages in Chromium.

The first trace is of `prof_subject names`. The second is of 1.0, and has steps and findings.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from browser import CHROMIUM, new_page


def check_any(page, report, path):
    problems = page.seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
    assert not problems, problems
    fetched = {event["request"]["url"] for event in page.seen("Network.requestWillBeSent")}
    assert fetched <= {path.as_uri(), "data:,"}, fetched
    assert page.evaluate("document.querySelector('section').id") == "findings"
    assert page.texts(".finding .kind") == [finding["kind"] for finding in report["findings"]]
    shown = page.evaluate("document.querySelector('main').innerHTML")
    assert "NaN" not in shown and "undefined" not in shown
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), (
        "the page is too wide"
    )


def check_names(page, report):
    names = [row["name"] for row in report["spans"]]
    for name in [
        "two\nlines",
        "\x1b[31m\a\0\x9b",
        r"bad \xff\xed\xa0\x80\xc3",
        "caf\xe9 \U0001f40c",
    ]:
        assert name in names, name
    assert page.texts("#spans td:first-child") == names
    frames = {frame for place in report["places"] for frame in place["place"]}
    assert any("<" in frame for frame in frames), frames
    for name in filter(None, page.texts("#flame .item")[1:]):
        assert name in frames or name == "fill", name
    assert page.evaluate("document.scripts.length + document.images.length") == 2


def check_use(page, report):
    assert len(page.texts("#charts svg polyline")) >= 4
    page.mouse("mouseMoved", page.box("#charts svg"))
    assert page.texts("#tip div")[0].startswith("step ")

    item = "#timeline .item:not(:empty)"
    page.mouse("mouseMoved", page.box(item))
    assert page.texts("#tip div")[0] == page.texts(item)[0]
    assert not page.evaluate("tip.hidden")

    ticks = page.texts(".tick")
    lane = page.box(".line.first .lane")
    for action, across in [("mousePressed", 0.4), ("mouseMoved", 0.5), ("mouseReleased", 0.5)]:
        page.mouse(action, lane, across)
    assert page.texts(".tick") != ticks, "dragging did not zoom"
    page.click("#timeline button")
    assert page.texts(".tick") == ticks

    counts = sorted(row["count"] for row in report["operators"])
    for expected in (counts[::-1], counts):
        page.click("#operators th:nth-child(3) button")
        assert page.texts("#operators td:nth-child(3)") == [f"{count:,}" for count in expected]


def check_kernels(page, report):
    shapes = [row["shapes"] for row in report["shapes"]]
    assert page.texts("#shapes td:nth-child(2)") == shapes
    page.click("#shapes input")
    page.call("Input.insertText", text="F32[256, 512]")
    found = page.texts("#shapes td:nth-child(2)")
    assert 0 < len(found) < len(shapes)
    assert found == [each for each in shapes if "f32[256, 512]" in each]

    whole = page.texts("#flame .item")
    assert {"project", "forward", "matmul"} <= set(whole)
    page.click("#flame .lane:nth-child(2) .item")
    assert len(page.texts("#flame .lane:nth-child(2) .item")) == 1
    page.click("#flame .item")
    assert page.texts("#flame .item") == whole

    drawn = page.evaluate("document.querySelector('#timeline .card').innerHTML")
    page.evaluate("document.querySelector('select').focus()")
    page.call("Input.dispatchKeyEvent", type="keyDown", key="End", windowsVirtualKeyCode=35)
    assert page.evaluate("document.querySelector('#timeline .card').innerHTML") != drawn


def main(tool, names_trace, old_trace, slow):
    with tempfile.TemporaryDirectory() as folder, new_page() as page:
        path, new_trace = Path(folder) / "page.html", Path(folder) / "trace"
        command = [slow, "repeated_work", "padding", "--device", "cpu:0", "--steps", "20"]
        subprocess.run([tool, "record", "-o", new_trace, "--", *command], check=True)
        for trace, check in [
            (names_trace, check_names),
            (old_trace, check_use),
            (new_trace, check_kernels),
        ]:
            command = [tool, "report", trace, "--json", "--html", path]
            report = json.loads(subprocess.check_output(command).decode("utf-8"))
            page.open(path)
            check(page, report)
            check_any(page, report, path)
            page.open(path, width=420)
            check_any(page, report, path)


if CHROMIUM is None:
    print("Chromium is not installed", file=sys.stderr)
    sys.exit(77)
main(*sys.argv[1:])
