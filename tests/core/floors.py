#!/usr/bin/env python3
"""Checks that each folder of core/src uses only those below it.

usage: floors.py NM SOURCE_FOLDER OBJECT...
"""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

FLOORS = ["support", "driver", "runtime", "operators", "graphs", "services"]
# What a floor must know nothing of, though it lies below, as mangled names show it.
UNKNOWN = {
    "runtime": r"\d(Shape|DType)",
    "services": r"\d(Lock|Turn|Guard|Timeline|Stamps|Driver|DeviceState)",
}


def read_symbols(nm, paths):
    """For each object, the names that it alone defines, and those that it needs."""
    defined, needed = defaultdict(set), defaultdict(set)
    listing = subprocess.check_output([nm, "-APg", *paths], text=True)
    for line in listing.splitlines():
        path, symbol = line.rsplit(": ", 1)
        name, kind = symbol.split()[:2]
        # An inline function is defined wherever it is used, so its include is checked instead.
        if kind in "TDBRU":
            (needed if kind == "U" else defined)[path].add(name)
    return defined, needed


def faults_of_objects(floor_of, defined, needed):
    homes = {name: floor_of[path] for path, names in defined.items() for name in names}
    for path, names in needed.items():
        floor = floor_of[path]
        for name in sorted(names & homes.keys()):
            upward = FLOORS.index(homes[name]) > FLOORS.index(floor)
            if upward or (floor in UNKNOWN and re.search(UNKNOWN[floor], name)):
                yield f"{floor}/{Path(path).stem} uses {name}, of {homes[name]}"


def faults_of_includes(source):
    for path in source.rglob("*.?pp"):
        floor = path.relative_to(source).parts[0]
        for used in re.findall(r'#include "(\w+)/', path.read_text()):
            if used in FLOORS and FLOORS.index(used) > FLOORS.index(floor):
                yield f"{path.relative_to(source)} includes a header of {used}"


def main():
    nm, source, *paths = sys.argv[1:]
    objects = {path: re.search(r"\.dir/[./]*src/(\w+)/", path)[1] for path in paths}
    symbols = read_symbols(nm, paths)
    faults = [*faults_of_objects(objects, *symbols), *faults_of_includes(Path(source))]
    # The check can fail: seen from the lowest floor, the graphs' uses point upward.
    sunk = {path: FLOORS[0] if floor == "graphs" else floor for path, floor in objects.items()}
    if not any(faults_of_objects(sunk, *symbols)):
        faults.append("a floor in the wrong place went unnoticed")
    print("\n".join(faults) or f"{len(objects)} objects use only the floors below them")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
