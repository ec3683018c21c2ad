"""`python -m tenon SCRIPT` runs a script that was written for `cuda` on Tenon."""

import argparse
import os
import runpy
import sys

from . import as_cuda


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tenon",
        description="Runs a script that was written for cuda on Tenon, unchanged.",
        epilog="example: TENON_DEVICE=npusim:0 python -m tenon train.py --epochs 1",
    )
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGUMENT")
    given = parser.parse_args()
    if not os.path.exists(given.script):
        parser.error(f"there is no file {given.script!r}")
    as_cuda.install()
    sys.argv = sys.argv[sys.argv.index(given.script, 1) :]
    sys.path[0] = os.path.dirname(os.path.realpath(given.script))
    runpy.run_path(given.script, run_name="__main__")


if __name__ == "__main__":
    main()
