"""Writing an output that appears whole or not at all, and overwrites nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import SomvocError
from ..io.paths import Location


def check_path_available(target: Location) -> None:
    """Raise unless `target` is absent or an empty directory."""
    path = Path(target)
    if os.path.lexists(path) and (path.is_symlink() or not path.is_dir() or any(path.iterdir())):
        raise SomvocError(f"{target} exists; choose another name, or remove it first")


@contextmanager
def create_atomically(target: Location) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` on success."""
    target_path = Path(target).absolute()
    check_path_available(target_path)
    target_path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".partial", ".", target_path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, "output")
        yield temporary_path
        check_path_available(target_path)
        temporary_path.rename(target_path)
