"""check_page.py TENON_PROF NAMES_TRACE SLOW_TRACE: uses both traces' pages in Chromium.

The first trace is of `prof_subject names`, and the second has steps and findings.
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


def main(tool, names_trace, slow_trace):
    with tempfile.TemporaryDirectory() as folder, new_page() as page:
        path = Path(folder) / "page.html"
        for trace, check in [(names_trace, check_names), (slow_trace, check_use)]:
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
