"""Checking an external cluster before tasks are sent to it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from .. import __version__
from ..errors import SomvocError
from ..io.archives import split_archive_path
from ..io.directory_listing import get_file_metadata
from ..storage.lease import LEASE_FILE
from ..storage.tables import METADATA_FILE, TableStore

if TYPE_CHECKING:
    from distributed import Client

_CHECKED_SOURCE_COUNT = 8


def check_versions(client: Client) -> None:
    # A nested function is sent as code, so it also runs where somvoc-dask is not installed.
    def get_version() -> str | None:
        try:
            return __import__("somvoc_dask").__version__
        except ImportError:
            return None

    versions = {"the scheduler": client.run_on_scheduler(get_version)}
    versions |= {
        f"worker {address}": version for address, version in client.run(get_version).items()
    }
    for process_name, version in versions.items():
        if version != __version__:
            installed = f"somvoc-dask {version}" if version else "no somvoc-dask"
            raise SomvocError(
                f"{process_name} has {installed}; install version {__version__} there, as here"
            )


def check_on_workers(client: Client, check: Callable[[], None]) -> None:
    """Call `check` on every worker, and raise SomvocError that names one on which it fails."""

    def get_error_message() -> str:
        try:
            check()
        except (SomvocError, OSError) as error:
            return str(error)
        return ""

    messages = client.run(get_error_message, on_error="ignore")
    if failures := [(address, message) for address, message in messages.items() if message]:
        address, message = failures[0]
        others = f" and {len(failures) - 1:,} more" if len(failures) > 1 else ""
        raise SomvocError(f"on worker {address}{others}: {message}")


def check_store_reachable(store: TableStore) -> None:
    with suppress(PermissionError):
        if store.exists(LEASE_FILE) or store.exists(METADATA_FILE):
            return
    raise SomvocError(
        f"cannot see the store {store.location}; keep it on a shared disk or an object store, "
        "and give every worker the credentials"
    )


def check_sources_reachable(sources: Sequence[str]) -> None:
    """Check an evenly spaced sample of `sources`."""
    for source in sources[:: max(1, len(sources) // _CHECKED_SOURCE_COUNT)]:
        try:
            get_file_metadata(split_archive_path(source)[0])
        except OSError:
            raise SomvocError(
                f"cannot see the source {source}; give every worker the same path and credentials, "
                "or use an object store"
            ) from None
