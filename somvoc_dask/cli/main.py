"""The entry point: run one command, and turn its failure into one line and an exit status."""

import atexit
import errno
import gc
import io
import logging
import os
import shlex
import sys
import warnings
from collections.abc import Sequence

from ..errors import EditSavedInterrupt, SomvocError, UsageError
from .parser import build_parser


def main(command_line: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(command_line)
    _configure_process(arguments.verbose)
    try:
        # Imported late, so that the help and usage errors are immediate.
        from ..diagnostics.log import log_to_stderr
        from .commands import COMMANDS

        with log_to_stderr(arguments.verbose):
            COMMANDS[arguments.command](arguments)
    except BrokenPipeError:
        # The reader has closed standard output, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SomvocError, OSError) as error:
        is_disk_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        _print_error(
            f"{error}; make room, then rerun the same command" if is_disk_full else str(error)
        )
        return 2 if isinstance(error, UsageError) else 1
    except EditSavedInterrupt as interrupt:
        from .formatting import format_edit_messages

        print(format_edit_messages(interrupt.args))
        _print_error(
            "interrupted after the edit was saved, so do not repeat it; "
            f"to refresh the report: somvoc report {shlex.quote(arguments.run)}"
        )
        return 1
    except KeyboardInterrupt:
        is_edit = arguments.command == "edit"
        _print_error(
            f"interrupted; {'the edit was not saved' if is_edit else 'the same command resumes it'}"
        )
        return 1
    return 0


def _configure_process(is_verbose: bool) -> None:
    # Idle BLAS threads would spin on the cores that the workers need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collecting garbage among the imported libraries takes a second, half of it at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    warnings.formatwarning = lambda message, *_, **__: f"somvoc: warning: {message}\n"
    if not is_verbose:
        # Dask logs a traceback for each failure, which the command reports in one line.
        logging.disable(logging.ERROR)
    # A name that is not UTF-8 is printed as its original bytes.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")


def _print_error(message: str) -> None:
    print(f"somvoc: {message}".replace("\n", " "), file=sys.stderr)
