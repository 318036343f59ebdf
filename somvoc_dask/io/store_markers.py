"""Recognising directories that hold a Zarr store or a report, and so none of the user's images."""

import json
import re
from collections.abc import Callable, Collection

# A marker must be a JSON object with these keys, since a user's file may share its name.
_MARKER_KEYS = {
    "zarr.json": {"zarr_format", "node_type"},
    ".zgroup": {"zarr_format"},
    ".zarray": {"zarr_format"},
    "lease.json": {"host", "pid", "started", "token"},
}
_TABLE_KEY = re.compile(r"[a-z]+-[0-9a-f]{20,}")


def is_store_or_report(
    entry_names: Collection[str],
    read_file: Callable[[str], bytes],
    list_directory: Callable[[str], Collection[str]],
) -> bool:
    """Classify the directory that holds `entry_names`; both callables take one of those names."""
    if "somvoc.js" in entry_names and "run.js" in entry_names:
        return True
    for name, keys in _MARKER_KEYS.items():
        if name in entry_names and _has_keys(read_file, name, keys, entry_names):
            return True
    # A store whose root metadata is empty or lost still has its tables.
    try:
        return "tables" in entry_names and any(map(_TABLE_KEY.fullmatch, list_directory("tables")))
    except OSError:
        return False


def _has_keys(
    read_file: Callable[[str], bytes], name: str, keys: set[str], entry_names: Collection[str]
) -> bool:
    try:
        content = read_file(name)
        if not content:
            # A store that is being created contains only markers and temporary files.
            return all(entry in _MARKER_KEYS or entry.endswith(".partial") for entry in entry_names)
        document = json.loads(content)
    except OSError, ValueError, RecursionError:
        return False
    return isinstance(document, dict) and keys <= document.keys()
