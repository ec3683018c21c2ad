"""A build as one file, for a machine that cannot install anything."""

import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from commands import ROOT, Failure, Skip, run, say

LIMIT = 60 << 20
SOURCES = ["CMakeLists.txt", "pyproject.toml", "tests/gpu", "tests/bench", "python/src"]
SOURCES += ["core/include"]
# These have to match the machine's loader and its PyTorch, so a bundle uses those that it has.
SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|pthread|rt|stdc\+\+|gcc_s|gomp)\.so")
TORCH_FACTS = """
import os, torch
from torch.utils.cpp_extension import include_paths
print(torch.__version__, os.path.join(torch.__path__[0], "lib"), *include_paths(), sep="\\n")
"""


def libraries(build: Path) -> Path:
    return build / "lib/bundled"


def write(path: Path, build: Path, programs: list[str], data: list[Path]) -> None:
    """Those of `programs` that the build has, with their libraries, and its backend for PyTorch."""
    binaries = [build / name for name in programs if (build / name).exists()]
    files = {file: file for file in [*binaries, *data, *(ROOT / name for name in SOURCES)]}
    for name, found in re.findall(r"(\S+) => (/.+) \(0x", run("ldd", *binaries, capture=True)):
        library = Path(found).resolve()
        if not SYSTEM_LIBRARY.match(name):
            # The core finds its plugins beside itself, so the project's libraries keep their place.
            folder = library.parent if build in library.parents else libraries(build)
            files[folder / name] = library
    package = build / "python/tenon"
    links = [package / "lib", package / "bin"] * package.exists()
    for place in [*package.glob("*"), *package.parent.glob("*.py")]:
        if place not in links:
            files[place] = place.resolve()

    def name_of(place: Path) -> Path:
        inside = "build" / place.relative_to(build) if build in place.parents else None
        return "tenon-gpu" / (inside or place.relative_to(ROOT))

    unfinished = path.with_name(f"{path.name}.unfinished")
    try:
        with tarfile.open(unfinished, "w:gz", compresslevel=6) as archive:
            for place, file in files.items():
                archive.add(file, name_of(place))
            for place in links:
                link = tarfile.TarInfo(str(name_of(place)))
                link.type, link.linkname = tarfile.SYMTYPE, f"../../{place.name}"
                archive.addfile(link)
        size = unfinished.stat().st_size
        if size >= LIMIT:
            raise Failure(f"the bundle would have {size >> 20} MiB, and the limit is 60")
        unfinished.replace(path)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}") from error
    finally:
        unfinished.unlink(missing_ok=True)
    print(f"{path}: {size / 2**20:.1f} MiB. Unpack it, and run tenon-gpu/tests/gpu/run.")


def fit_backend(build: Path) -> None:
    """In a bundle, compiles the backend again if this Python or its PyTorch is another."""
    package = build / "python/tenon"
    if not libraries(build).exists() or not package.exists():
        return
    asked = subprocess.run([sys.executable, "-c", TORCH_FACTS], capture_output=True, text=True)
    if asked.returncode != 0:
        return
    version, torch_libraries, *includes = asked.stdout.splitlines()
    module = package / f"_C{sysconfig.get_config_var('EXT_SUFFIX')}"
    built_for = package / "torch_version.txt"
    if module.exists() and built_for.read_text().strip() == version:
        return
    oldest = re.findall(r"torch>=(\d+)\.(\d+)", (ROOT / "pyproject.toml").read_text())[0]
    if [*map(int, version.split(".")[:2])] < [*map(int, oldest)]:
        raise Skip(f"the backend needs PyTorch {'.'.join(oldest)} or later, and this is {version}")
    say(f"compiling the backend for PyTorch {version}")
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-O2", "-fPIC", "-fvisibility=hidden"]
    compiler += ["-w", "-DNDEBUG", "-DAT_PER_OPERATOR_HEADERS"]
    includes += [Path(torch_libraries).parent / "include/kineto"]
    includes += [ROOT / "python/src", ROOT / "core/include", sysconfig.get_path("include")]
    sources = sorted((ROOT / "python/src").rglob("*.cpp"))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = [f"{folder}/{i}.o" for i in range(len(sources))]
        compiling = [*compiler, *(f"-I{each}" for each in includes), "-c"]
        list(pool.map(lambda source, made: run(*compiling, source, "-o", made), sources, objects))
        needed = [f"-L{torch_libraries}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
        needed += [*(build / "lib").glob("libtenon.so.*"), "-Wl,-rpath,$ORIGIN/lib"]
        run(*compiler, "-shared", *objects, *needed, "-o", module)
    built_for.write_text(f"{version}\n")
