"""Reading and writing a store's root, whose one write publishes a run."""

from contextlib import suppress

from ..errors import DamagedRootError, SomvocError
from .backend import PARTIAL_FILE_NAME
from .lease import LEASE_FILE, parse_lease
from .manifest import Root
from .schema import FORMAT_VERSION
from .serialisation import decode_format_version, decode_root, encode_root
from .tables import METADATA_FILE, TABLE_DIRECTORY, TableStore, encode_group

ROOT_BACKUP_FILE = "somvoc-backup.json"


def load_root(store: TableStore) -> Root | None:
    """Return the store's root, or None if its directory is empty or absent."""
    if root := read_root_file(store, METADATA_FILE):
        return root
    if _is_unused(store):
        return None
    # A first run may have written its root since the read above.
    if root := read_root_file(store, METADATA_FILE):
        return root
    with suppress(NotADirectoryError):
        if store.exists(ROOT_BACKUP_FILE) or store.list_tables():
            raise DamagedRootError(store.location)
    raise SomvocError(
        f"{store.location} holds something other than a somvoc run; "
        "name a run, or for a new one a directory that is empty or does not exist"
    )


def read_root_file(store: TableStore, file_name: str) -> Root | None:
    """Return the root in `file_name`, or None if that file is absent or malformed."""
    try:
        content = store.read_file(file_name)
        if (version := decode_format_version(content)) > FORMAT_VERSION:
            raise SomvocError(
                f"{store.location} has store format {version}, and this somvoc reads up to "
                f"{FORMAT_VERSION}; upgrade somvoc-dask"
            )
        return decode_root(content)
    except FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError:
        return None


def save_root(store: TableStore, root: Root) -> None:
    content = encode_root(root)
    for file_name in (METADATA_FILE, ROOT_BACKUP_FILE):
        store.write_file(file_name, content, durable=True)
    store.write_file(f"{TABLE_DIRECTORY}/{METADATA_FILE}", encode_group({}))


def _is_unused(store: TableStore) -> bool:
    """Return whether the directory holds no more than a first run leaves before its root."""
    try:
        names = store.list_directory() - {LEASE_FILE, ".DS_Store"}
    except NotADirectoryError:
        return False
    if not all(map(PARTIAL_FILE_NAME.fullmatch, names)):
        return False
    with suppress(FileNotFoundError):
        # A user's file with the lease's name must not be replaced.
        content = store.read_file(LEASE_FILE)
        return not content.strip(b"\0") or bool(parse_lease(content))
    return True
