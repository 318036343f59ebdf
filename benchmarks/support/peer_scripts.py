"""Build the commands and inputs of the scripts in peers/, which another interpreter runs."""

import sys
from argparse import ArgumentParser
from collections.abc import Iterable
from pathlib import Path

PEERS_DIRECTORY = Path(__file__).parents[1] / "peers"


def add_peer_argument(parser: ArgumentParser) -> None:
    """Add the option `--peer-python` to `parser`."""
    parser.add_argument(
        "--peer-python", default=sys.executable, help="an interpreter with the peers' packages"
    )


def build_peer_command(python: str, script_name: str, *arguments: object) -> list[str]:
    """Return the command that runs peers/`script_name`.py with the interpreter `python`."""
    return [python, str(PEERS_DIRECTORY / f"{script_name}.py"), *map(str, arguments)]


def write_path_list(file: Path, paths: Iterable[Path]) -> Path:
    """Write one of `paths` on each line of `file`, and return `file`."""
    file.write_text("".join(f"{path}\n" for path in paths))
    return file
