"""Open pages and render plots in Chromium."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import somvoc_dask as sv

if TYPE_CHECKING:
    from playwright.sync_api import Page

RENDER_DELAY_MS = 1500


@contextmanager
def open_browser_page(**page_options: Any) -> Iterator[Page]:
    """Yield a blank page in a new Chromium. `page_options` go to Playwright's `new_page`."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(**page_options)


def save_plot_image(plot: Any, image_file: Path, width: int, height: int) -> None:
    """Save the Bokeh `plot` as HTML beside `image_file`, and render it if Chromium is installed."""
    html_file = image_file.with_suffix(".html").absolute()
    html_file.unlink(missing_ok=True)
    sv.save_plot(plot, html_file)
    if shutil.which("chromium"):
        with open_browser_page(viewport={"width": width, "height": height}, offline=True) as page:
            page.goto(html_file.as_uri())
            page.wait_for_timeout(RENDER_DELAY_MS)
            page.screenshot(path=image_file)
