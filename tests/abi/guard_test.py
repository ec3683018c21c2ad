"""Holds the ABI to its baseline, and shows that each kind of drift would be noticed.

usage: guard_test.py LIBTENON [TEST...]
"""

import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from pathlib import Path

import baseline
from baseline import API, FROZEN, HAL, HERE, ROOT

LIBRARY = Path(sys.argv.pop(1))
API_FLAGS = ["-Wno-conversion", "-Wno-missing-field-initializers", *(f"-I{each}" for each in API)]
PAGE = (ROOT / "docs/operators.md").read_text()  # another test holds it to the schemas
OPERATORS = (HERE / "operators.txt").read_text()


def complaints(*command: object, source: str | None = None) -> str:
    """What the command printed, if it failed."""
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    return result.stdout + result.stderr or "it failed" if result.returncode != 0 else ""


def compile_strictly(language: str, include: Path, source: str, *flags: str) -> str:
    command = [*baseline.compiler(language), *baseline.STRICT, *flags, f"-I{include}", "-"]
    return complaints(*command, source=source)


def moved(include: Path) -> str:
    """Assertions that fail, and padding, which would hide a field."""
    source = (HERE / "layout.h").read_text()
    return "".join(compile_strictly(each, include, source, "-Wpadded") for each in ("c", "c++"))


def unasserted(include: Path) -> str:
    asserted = set((HERE / "layout.h").read_text().splitlines())
    wanted = baseline.layout(include).splitlines()
    missing = [line for line in wanted if re.match(r"[A-Z]+\(", line) and line not in asserted]
    return "\n".join(["tests/abi/layout.h lacks:", *missing]) if missing else ""


def redeclared(include: Path) -> str:
    """Members of ABI 1.0 that have another type now, though perhaps the same size."""
    now = baseline.records(include)
    return "\n".join(
        f"{name} no longer has `{member}`"
        for name, members in baseline.records(FROZEN).items()
        for member in members
        if member not in now.get(name, []) and baseline.field_name(member) != "reserved"
    )


def lost_symbols(known: Path, library: Path = LIBRARY) -> str:
    return complaints("abidiff", "--no-added-syms", "--no-architecture", known, library)


def lost_lines(known: str, now: str) -> str:
    lost = Counter(known.splitlines()) - Counter(now.splitlines())
    return "\n".join(f"changed or gone: {line}" for line in lost)


def changed_api(text: str) -> str:
    """How the functions and types in the text of an api.txt differ from those of the baseline."""
    with tempfile.TemporaryDirectory() as folder:
        known, now = Path(folder, "known"), Path(folder, "now")
        headers = baseline.unpack_api((HERE / "api.txt").read_text(), known)
        functions = map(baseline.declarations, (headers, baseline.unpack_api(text, now)))
        found = lost_lines(*functions)
        # One compiler describes both sides, so its version and its library's make no difference.
        clang = "clang" in baseline.compiler("c++")[0]
        every_class = "-fstandalone-debug" if clang else "-femit-class-debug-always"
        flags = ["-g", every_class, "-shared", "-fPIC"]
        for side in (known, now):
            command = [*baseline.compiler("c++"), *flags, f"-I{side}", "-", "-o", f"{side}.so"]
            found += complaints(*command, source=baseline.use_of_types(headers))
        return found + complaints("abidiff", f"{known}.so", f"{now}.so")


class Guard(unittest.TestCase):
    def assert_silent(self, text: str) -> None:
        if text:
            self.fail(f"see docs/abi.md\n{text}")


class EverySoname(Guard):
    """What holds in every release: all that plugins rely on, and headers that compile."""

    def test_each_header_compiles_alone_as_c11_and_cpp(self):
        for header in baseline.c_headers(HAL):
            for language in ("c", "c++"):
                self.assert_silent(compile_strictly(language, HAL, f'#include "{header}"\n'))

    def test_each_public_cpp_header_compiles_alone(self):
        for header in [*baseline.api_headers(), *HAL.glob("tenon/hal/*.hpp")]:
            self.assert_silent(compile_strictly("c++", HAL, f'#include "{header}"\n', *API_FLAGS))

    def test_no_size_offset_or_constant_has_changed(self):
        self.assert_silent(moved(HAL))

    def test_every_size_offset_and_constant_is_asserted(self):
        self.assert_silent(unasserted(HAL))

    def test_no_member_has_changed_its_type(self):
        self.assert_silent(redeclared(HAL))

    def test_operators_are_as_plugins_know_them(self):
        self.assert_silent(lost_lines(OPERATORS, baseline.operators(PAGE)))


class OneSoname(Guard):
    """What programs that were linked against this soname rely on."""

    def test_the_baselines_are_of_this_soname(self):
        if baseline.soname_was_raised(HERE / "libtenon.abi", LIBRARY):
            self.fail("the soname was raised: tests/abi/refresh starts the C++ baselines anew")

    def test_public_types_and_functions_are_as_programs_compiled_them(self):
        self.assert_silent(changed_api(baseline.api_text()))

    def test_the_libraries_export_all_that_they_did(self):
        for known in HERE.glob("*.abi"):
            library = LIBRARY.with_name(f"{known.stem}.so")
            if library.exists() or known.stem == "libtenon":  # the others can be left out
                self.assert_silent(lost_symbols(known, library))


class Drift(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def test_an_edit_of_the_headers_is_noticed(self):
        last = "  uint64_t bytes;\n  uint64_t correlation;"
        for check, old, new, named in [
            (moved, last, "uint64_t correlation; uint64_t bytes;", "tenon_copy.bytes"),
            (moved, "TENON_MEMORY_PINNED = 2", "TENON_MEMORY_PINNED = 3", "TENON_MEMORY_PINNED"),
            (moved, "uint32_t reserved;\n  tenon_buffer* target", "void* target", "padding"),
            (unasserted, "} tenon_copy;", "uint64_t more; } tenon_copy;", "tenon_copy, more"),
            (unasserted, "enum { TENON_MEMORY", "enum { TENON_NEW, TENON_MEMORY", "TENON_NEW"),
            (
                unasserted,
                "} tenon_copy;",
                "} tenon_copy; typedef struct s { int a; } s;",
                "SIZE(s,",
            ),
            (redeclared, "uint64_t source_offset", "double source_offset", "source_offset"),
            (redeclared, "(uint32_t* count)", "(uint64_t* count)", "count_devices"),
        ]:
            with self.subTest(new):
                shutil.copytree(HAL, self.folder, dirs_exist_ok=True)
                header = self.folder / "tenon/hal/plugin.h"
                header.write_text(header.read_text().replace(old, new))
                self.assertIn(named, check(self.folder))

    def test_a_changed_function_or_type_is_noticed_and_an_addition_passes(self):
        text = baseline.api_text()
        members = "  OperatorRoute route;\n", "  std::string reason;\n"
        for old, new, named in [
            ("void trim()", "int trim()", "void trim()"),
            ("Ordering::automatic", "Ordering::manual", "Ordering::automatic"),
            ("  automatic,\n  manual,", "  manual,\n  automatic,", "Ordering::manual"),
            ("std::chrono::nanoseconds queued", "double queued", "FinishedCommand"),
            ("".join(members), "".join(reversed(members)), "OperatorSupport"),
        ]:
            with self.subTest(new):
                self.assertIn(named, changed_api(text.replace(old, new)))
        text = text.replace("  manual,", "  manual, other,")
        self.assertEqual(changed_api(text.replace("void trim()", "void f(); void trim()")), "")

    def test_a_changed_operator_is_noticed(self):
        page = PAGE.replace("`scale` (real), `offset` (real)", "`offset` (real), `scale` (real)", 1)
        self.assertIn("random", lost_lines(OPERATORS, baseline.operators(page)))
        page = PAGE.replace("| 7 | equal |", "| 8 | equal |")
        self.assertIn("opcode 7", lost_lines(OPERATORS, baseline.operators(page)))

    def test_a_lost_symbol_is_noticed_and_a_new_one_passes(self):
        known, text = self.folder / "libtenon.abi", baseline.symbols(LIBRARY)
        known.write_text(text.replace("_ZN5tenon8shutdownEv", "_ZN5tenon8shutdownEb"))
        self.assertIn("_ZN5tenon8shutdownEb", lost_symbols(known))
        known.write_text(re.sub(r".*_ZN5tenon8shutdownEv.*\n", "", text))
        self.assertEqual(lost_symbols(known), "")

    def test_only_a_raised_soname_frees_the_baselines_and_any_other_is_noticed(self):
        known, text = self.folder / "libtenon.abi", baseline.symbols(LIBRARY)
        now = baseline.soname(text)
        for before in (now - 1, now, now + 1):
            known.write_text(text.replace(f".so.{now}'", f".so.{before}'"))
            self.assertEqual(baseline.soname_was_raised(known, LIBRARY), before < now)
            self.assertEqual(bool(lost_symbols(known)), before != now)


unittest.main()
