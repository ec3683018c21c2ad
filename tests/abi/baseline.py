"""Describes the ABI as the headers and the library have it, in the form of the baseline files."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
HAL = ROOT / "hal/include"
API = [ROOT / part / "include" for part in ("core", "core/mpi", "profiler")]
FROZEN = HERE / "frozen"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror", "-fsyntax-only"]

LAYOUT_START = """\
/* Every size, offset and constant of the plugin ABI, on 64-bit Linux. See docs/abi.md. */
/* clang-format off */
#include <assert.h>

{includes}
#define SIZE(type, bytes) static_assert(sizeof(type) == (bytes), "the size of " #type)
#define FIELD(type, field, offset, bytes)                                                 \\
  static_assert(offsetof(type, field) == (offset) && sizeof(((type*)0)->field) == (bytes), \\
                "the place of " #type "." #field)
#define VALUE(name, value) static_assert((name) == (value), "the value of " #name)
"""


def compiler(language: str) -> list[str]:
    if language == "c":
        return [os.environ.get("CC", "cc"), "-std=c11", "-xc"]
    return [os.environ.get("CXX", "c++"), "-std=c++20", "-xc++"]


def c_headers(include: Path) -> list[Path]:
    return sorted((include / "tenon/hal").glob("*.h"))


def code_of(headers: list[Path]) -> str:
    text = "\n".join(header.read_text() for header in headers)
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)


def includes_of(headers: list[Path]) -> str:
    return "".join(f'#include "tenon/{str(h).rpartition("/tenon/")[2]}"\n' for h in headers)


def records(include: Path) -> dict[str, list[str]]:
    """Each struct's and union's member declarations, with single spaces."""
    bodies = re.findall(r"(?:struct|union)\s+(\w+)\s*\{(.*?)\}", code_of(c_headers(include)), re.S)
    return {name: [" ".join(m.split()) for m in body.split(";")[:-1]] for name, body in bodies}


def field_name(declaration: str) -> str:
    match = re.search(r"\(\*(\w+)\)", declaration) or re.search(r"(\w+)(\[\d+\])?$", declaration)
    return match[1]


def enumerators(body: str) -> list[str]:
    return re.findall(r"(?:^|,)\s*(\w+)", body)


def measure(include: Path, lines: list[tuple]) -> str:
    """Compiles and runs a program that prints each (format, expression...) as a line."""
    source = includes_of(c_headers(include)) + "#include <stdio.h>\nint main(void) {\n"
    for text, *expressions in lines:
        arguments = "".join(f", (long long)({expression})" for expression in expressions)
        source += f'printf("{text.replace("%", "%lld")}\\n"{arguments});\n'
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/measure"
        command = [*compiler("c"), f"-I{include}", "-", "-o", program]
        subprocess.run(command, input=source + "}\n", text=True, check=True)
        return subprocess.check_output([program], text=True)


def layout(include: Path = HAL) -> str:
    """The text of layout.h."""
    headers, lines = c_headers(include), []
    for name, members in records(include).items():
        lines += [("",), (f"SIZE({name}, %);", f"sizeof({name})")]
        for field in map(field_name, members):
            place = f"offsetof({name}, {field})", f"sizeof((({name}*)0)->{field})"
            lines.append((f"FIELD({name}, {field}, %, %);", *place))
    code = code_of(headers)
    constants = [
        e for body in re.findall(r"enum\s*\{(.*?)\}", code, re.S) for e in enumerators(body)
    ]
    constants += re.findall(r"#define (\w+) +(?:\d+|UINT\w+)\s*$", code, re.M)
    lines += [("",), *((f"VALUE({name}, %);", name) for name in constants)]
    start = LAYOUT_START.format(includes=includes_of(headers))
    return start + measure(include, lines)


def api_headers() -> list[Path]:
    return [header for include in API for header in sorted(include.glob("tenon/*.hpp"))]


def api_text() -> str:
    """The text of api.txt: each public C++ header after a line with its name, without comments."""
    text = "".join(f"// {header.name}\n{code_of([header])}" for header in api_headers())
    return "".join(f"{line.rstrip()}\n" for line in text.splitlines() if line.strip())


def unpack_api(text: str, include: Path) -> list[Path]:
    """Writes the headers in the text of an api.txt under a folder, and lists them."""
    (include / "tenon").mkdir(parents=True)
    for name, code in re.findall(r"^// (\S+)\n((?:(?!// ).*\n)*)", text, re.M):
        (include / "tenon" / name).write_text(code)
    return sorted(include.glob("tenon/*"))


def use_of_types(headers: list[Path]) -> str:
    """C++ that exports a function for each public class and enumeration, for abidiff to follow."""
    source = includes_of(headers)
    for header in headers:
        scope = ""
        definitions = (
            r"^namespace (tenon[\w:]*|ops) \{"
            r"|^(template[^\n]*\n)?(?:enum class|class|struct) (?:TENON_API |\[\[\w+\]\] )*"
            r"(\w+)[^;{]*\{"
        )
        for namespace, template, name in re.findall(definitions, code_of([header]), re.S | re.M):
            scope = "tenon::ops" if namespace == "ops" else namespace or scope
            if name and not template:
                source += f"void use({scope}::{name}*) {{}}\n"
    return source


def declarations(headers: list[Path]) -> str:
    """A line for each function. A symbol has no return type or default argument; these do."""
    lines = []
    for header in headers:
        code = re.sub(r"^#.*|\b(public|private):|TENON_API", "", code_of([header]), flags=re.M)
        code = " ".join(code.split()).replace("= {}", "= \0")
        body = r"(\)(?: const)?(?: noexcept)?(?: :[^{]*)?) \{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
        for statement in re.split(r"[;{}]", re.sub(body, r"\1;", code)):
            if "(" in statement:
                signature = re.sub(r"\) :.*", ")", statement.strip()).replace("( ", "(")
                lines.append(f"{header.name}: {signature}\n".replace("\0", "{}"))
    return "".join(lines)


def operators(page: str) -> str:
    """The text of operators.txt: each operator's version, operands, attributes and opcodes."""
    lines = []
    for section in page.split("\n## ")[1:]:
        name, *rest = section.splitlines()
        operands = [" ".join(row.split()[1:]) for row in rest if row.startswith("| `")]
        version = next(row for row in reversed(rest) if row.startswith("Version"))
        lines.append(f"{name}: {version} {' '.join(operands)}\n".replace("`", ""))
        for opcode in re.findall(r"^\| (\d+(?: \|[^|]*){3}) \|", section, re.M):
            lines.append(f"{name}: opcode {opcode}\n")
    return "".join(lines)


def soname(corpus: str) -> int:
    """The number in the soname of the library that the text of a LIBRARY.abi describes."""
    return int(re.search(r"soname='[^']*\.so\.(\d+)'", corpus)[1])


def soname_was_raised(known: Path, library: Path) -> bool:
    return soname(symbols(library)) > soname(known.read_text())


def symbols(library: Path) -> str:
    """The text of LIBRARY.abi: the exports that programs may use."""
    corpus = subprocess.check_output(["abidw", "--no-corpus-path", library], text=True)
    name = re.search(r"soname='[^']*'", corpus)[0]
    text = re.match(r"<abi-corpus version='[^']*'", corpus)[0] + f" {name}>\n"
    for section in ("elf-function-symbols", "elf-variable-symbols"):
        body = corpus.partition(f"<{section}>")[2].partition(f"</{section}>")[0]
        # Whether a weak symbol, such as an inline function, is emitted is up to the compiler.
        own = re.findall(r" +<elf-symbol name='_ZNK?5tenon.*'global-binding'.*\n", body)
        # These pass between Tenon's own libraries, which are installed together.
        own = [line for line in own if not re.search(r"trace_(attach|detach)", line)]
        if own:
            lines = "".join(re.sub(r" alias='[^']*'", "", line) for line in own)
            text += f"  <{section}>\n{lines}  </{section}>\n"
    return text + "</abi-corpus>\n"
