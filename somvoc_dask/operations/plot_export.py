"""Saving plots as pages that need no network."""

import os
import reprlib
from pathlib import Path

from bokeh.embed import file_html
from bokeh.models import LayoutDOM
from bokeh.resources import INLINE

from ..errors import SomvocError, UsageError
from .atomic_output import create_atomically


def save_plot(plot: LayoutDOM, file: str | os.PathLike) -> None:
    """Write a Bokeh plot as one HTML file that needs no network.

    Parameters
    ----------
    plot : Bokeh model
        What a `plot_*` function or method returned.
    file : path
        Must end in `.html` or have no suffix, and must not exist.

    Raises
    ------
    SomvocError
        If `plot` is no plot, or `file` exists, has another suffix or cannot be written.
    """
    is_path = isinstance(file, str | os.PathLike)
    if not (is_path and Path(file).suffix.lower() in ("", ".html", ".htm")):
        raise UsageError(
            f"file must be a path ending in .html, not {str(file)!r}; save_plot writes HTML only, "
            "and the page's toolbar saves a PNG"
        )
    try:
        html = file_html(plot, INLINE, "somvoc")
    except (TypeError, ValueError) as error:
        raise UsageError(f"plot must be a Bokeh plot, not {reprlib.repr(plot)}") from error
    try:
        with create_atomically(file) as temporary_path:
            temporary_path.write_text(html, encoding="utf-8")
    except OSError as error:
        raise SomvocError(f"cannot write file {str(file)!r} ({error})") from error
