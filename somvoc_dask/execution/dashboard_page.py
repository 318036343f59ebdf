"""The somvoc page of the Dask dashboard. This code runs on the scheduler."""

from itertools import takewhile

import numpy as np
from bokeh.document import Document
from bokeh.layouts import column, row
from bokeh.models import ColumnDataSource, PreText
from bokeh.plotting import figure
from distributed import Scheduler

from ..diagnostics.progress import format_progress
from .dashboard_publisher import SKIPPED_FILE_TOPIC, STATE_TOPIC, DashboardState

_MAX_BAR_COUNT = 20
_MAX_SKIPPED_FILE_COUNT = 50
_BAR_COLOUR = "#9ecae1"
_UPDATE_INTERVAL_MILLISECONDS = 500


def build_dashboard_page(scheduler: Scheduler, extra: object, document: Document) -> None:
    title, skipped_files = PreText(text="No run has started here yet."), PreText()
    stage_source, worker_source = (ColumnDataSource(_tabulate_bars([])) for _ in range(2))
    error_source = ColumnDataSource({"step": [], "error": []})
    hit_source = ColumnDataSource({"image": []})
    worker_plot = _plot_bars(worker_source, "Workers")
    error_plot = figure(width=560, height=260, tools="", toolbar_location=None, x_axis_label="step")
    error_plot.line("step", "error", source=error_source, line_width=2)
    error_plot.scatter("step", "error", source=error_source)
    hit_plot = _create_plain_figure("Hits", width=260, height=260, x_range=(0, 1), y_range=(0, 1))
    hit_plot.image("image", x=0, y=0, dw=1, dh=1, source=hit_source, palette="Viridis256")

    def update_page() -> None:
        if not (events := scheduler.get_events(STATE_TOPIC)):
            return
        state: DashboardState = events[-1][1]
        title.text = state["title"]
        stage_bars = [
            (
                progress["completed_count"] / max(progress["item_count"], 1),
                format_progress(stage, **progress),
            )
            for stage, progress in state["stages"].items()
        ]
        stage_source.data = _tabulate_bars(stage_bars[-_MAX_BAR_COUNT:])
        if rates := sorted(state["worker_rates"].items(), key=lambda entry: entry[1]):
            label = state["worker_rate_label"]
            worker_plot.title.text = f"{len(rates)} workers, slowest first: {label} a second"
            bars = [(rate / rates[-1][1], f"{address}: {rate:,.1f}") for address, rate in rates]
            worker_source.data = _tabulate_bars(bars[:_MAX_BAR_COUNT])
        training_stage = state["training_stage"] or "not yet begun"
        error_plot.title.text = f"Quantisation error of the SOM: {training_stage}"
        steps, errors = np.reshape(state["quantisation_errors"], (-1, 2)).T
        error_source.data = {"step": steps, "error": errors}
        hit_source.data = {"image": [np.array(state["hit_map"], float)[::-1]]}
        skipped_files.text = _format_skipped_files(scheduler)

    update_page()
    document.title = "somvoc"
    progress_row = row(_plot_bars(stage_source, "Stages"), worker_plot)
    document.add_root(column(title, progress_row, row(error_plot, hit_plot), skipped_files))
    document.add_periodic_callback(update_page, _UPDATE_INTERVAL_MILLISECONDS)


def _format_skipped_files(scheduler: Scheduler) -> str:
    newest_first = (event for _, event in reversed(scheduler.get_events(SKIPPED_FILE_TOPIC)))
    # An empty event marks the start of a run.
    reasons = dict(takewhile(bool, newest_first))
    lines = [f"{path}: {reason}" for path, reason in reasons.items()]
    return "\n".join([f"Latest skipped files: {len(lines)}", *lines[:_MAX_SKIPPED_FILE_COUNT]])


def _tabulate_bars(bars: list[tuple[float, str]]) -> dict[str, list]:
    """Return the columns for `bars`, each a length from 0 to 1 and a label."""
    lengths, labels = zip(*bars, strict=True) if bars else ((), ())
    return {"y": list(range(len(bars))), "length": list(lengths), "text": list(labels)}


def _plot_bars(source: ColumnDataSource, title: str) -> figure:
    y_range = _MAX_BAR_COUNT - 0.5, -0.5
    plot = _create_plain_figure(title, width=560, height=400, x_range=(0, 1), y_range=y_range)
    plot.hbar(y="y", right="length", height=0.85, source=source, color=_BAR_COLOUR)
    plot.text(0.01, "y", "text", source=source, text_baseline="middle", text_font_size="13px")
    return plot


def _create_plain_figure(title: str, **options: object) -> figure:
    plot = figure(title=title, tools="", toolbar_location=None, **options)
    plot.axis.visible = plot.grid.visible = False
    return plot
