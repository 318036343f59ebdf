"""Paths for a report that is sent to someone else."""

import posixpath
import re
from functools import cached_property

from ..io.paths import is_absolute, resolve_path
from ..storage.stored_files import StoredFiles

# The name of a directory directly under one of these is usually a user name.
_HOME_PARENTS = re.compile(r"(^|/)(home|media|users)$", re.IGNORECASE)


class PathRedactor:
    """Reduces each path to its part from the source's own name down.

    An absolute path, as a list gives, keeps only its file name and its directory's name.
    """

    def __init__(self, files: StoredFiles) -> None:
        self._files = files
        self.source_names = [posixpath.basename(source) for source in files.sources]

    @cached_property
    def _common_prefix(self) -> str:
        table = self._files.table
        return posixpath.commonprefix(
            list(filter(is_absolute, table.names[table.is_live].tolist()))
        )

    def redact_name(self, name: str) -> str:
        """Redact a path that is stored relative to its source."""
        if not is_absolute(name) and "!//" not in name:
            return name
        directory, file_name = posixpath.split(name)
        parent, directory_name = posixpath.split(directory)
        # Only a directory that tells the listed images apart is worth showing.
        is_distinctive = 0 < len(self._common_prefix) <= len(directory) and (
            directory.startswith(posixpath.dirname(self._common_prefix))
        )
        if is_distinctive and directory_name and not _HOME_PARENTS.search(parent):
            return f"{directory_name}/{file_name}"
        return file_name

    def redact_path(self, path: str) -> str:
        """Redact a whole path, as `format_path` gives it."""
        path = resolve_path(path)
        for source, source_name in zip(self._files.sources, self.source_names, strict=True):
            name = path.removeprefix(source)
            if name != path and name[:1] in ("", "/", "!") and "!//" not in name:
                return source_name + name
        return self.redact_name(path)
