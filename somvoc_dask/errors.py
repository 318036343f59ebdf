"""Exceptions that a user can act on. Each message is one line that includes the remedy."""

from enum import IntEnum
from importlib.util import find_spec

# The skip reason of a file that can be decoded only with the `heic` extra.
NEEDS_HEIC = "HEIC, which needs an extra"


class SomvocError(Exception):
    """The base class of errors that are reported without a traceback."""


class UsageError(SomvocError, ValueError):
    """An argument is invalid, whatever the data."""


class InfeasibleRequestError(SomvocError):
    """The input images cannot satisfy the request, so a retry would fail too."""


class SkipCode(IntEnum):
    """The reason that a file was skipped.

    Stores hold these numbers, so they never change: add a new member with a new number.
    """

    # The file was not skipped.
    NONE = 0
    # A stored reason that predates the codes.
    OTHER = 1
    # An I/O or memory failure that may be transient, so the next run retries the file.
    UNREADABLE = 2
    NEEDS_HEIC = 3
    EMPTY = 4
    UNKNOWN_FORMAT = 5
    # A recognised format, variant or archive member type that is not implemented.
    UNSUPPORTED = 6
    DAMAGED = 7
    # Over the limit on bytes or on pixels.
    TOO_LARGE = 8
    DECODER_CRASH = 9
    DECODER_TIMEOUT = 10
    # A tar link whose target is not a file in its archive.
    BROKEN_LINK = 11


class BadImageError(Exception):
    """A file must be skipped. `code` classifies the reason, and `message` is shown to the user."""

    def __init__(self, code: SkipCode, message: str) -> None:
        # Unpickling calls the constructor with `args`.
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class DamagedStoreError(SomvocError):
    """A stored table fails its checksum or has lost a file."""

    def __init__(self, location: str, table_key: str) -> None:
        super().__init__(location, table_key)
        self.location = location
        self.table_key = table_key

    def __str__(self) -> str:
        return (
            f"{self.location} is damaged in {self.table_key}; "
            f"rebuild it with: somvoc run -o {self.location} --repair"
        )


class DamagedRootError(SomvocError):
    """The store's `zarr.json` is absent or malformed."""

    def __init__(self, location: str) -> None:
        super().__init__(
            f"{location} has lost its zarr.json; recover it with: somvoc run -o {location} --repair"
        )


class EditSavedInterrupt(KeyboardInterrupt):
    """Ctrl-C arrived after an edit was published. `args` holds the edit's messages."""


def require_extra(module: str, purpose: str, extra: str) -> None:
    """Raise SomvocError with the command that installs `extra`, unless `module` is importable."""
    if not find_spec(module):
        raise SomvocError(f"{purpose} needs an extra: {format_install_command(extra)}")


def format_install_command(extra: str) -> str:
    """Return the instruction that installs the optional dependencies named `extra`."""
    return f'in your clone of somvoc-dask, run: pip install ".[{extra}]"'
