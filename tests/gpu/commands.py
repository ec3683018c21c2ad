"""Running the programs that a check is made of."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent


class Failure(Exception):
    """A step that cannot go on, or whose results are wrong."""


class Skip(Exception):
    """A step that this build cannot run."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(*words: object, capture: bool = False, messages: bool = False, partly: bool = False) -> str:
    """Runs a command. Its output is returned, or goes to stderr as messages, or to stdout.

    One that may succeed `partly` can end with status 1, if it gives output.
    """
    command = [str(word) for word in words]
    stdout = subprocess.PIPE if capture else sys.stderr if messages else None
    try:
        result = subprocess.run(command, stdout=stdout, encoding="utf-8", check=False)
    except OSError as error:
        raise Failure(f"cannot run {command[0]}: {error.strerror}") from error
    if result.returncode != 0 and not (partly and result.returncode == 1 and result.stdout):
        raise Failure(f"{Path(command[0]).name} ended with status {result.returncode}")
    return result.stdout
