"""Bokeh plots of a run."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import xarray
from bokeh.models import ColorBar, LayoutDOM, LinearColorMapper
from bokeh.palettes import Blues256, Category10_10
from bokeh.plotting import figure
from scipy.optimize import linear_sum_assignment

from ..clustering.metrics import build_contingency_table
from ..som.grid import Grid
from ..som.plane_plots import escape_tex, plot_planes

_TOOLS = "pan,wheel_zoom,reset,save"
_MAX_HIT_MAP_COUNT = 24
_MAX_TICK_COUNT = 50
_PLOT_SIDE = 560
_PATCH_COLUMN_COUNT = 8


def plot_class_hits(grid: Grid, bmus: np.ndarray, labels: np.ndarray) -> LayoutDOM:
    """Plot a hit map for each of the largest classes."""
    classes, sizes = np.unique(labels, return_counts=True)
    largest = np.sort(classes[np.argsort(-sizes, kind="stable")[:_MAX_HIT_MAP_COUNT]])
    hit_maps = {
        str(label): np.bincount(bmus[labels == label], minlength=grid.unit_count).reshape(
            grid.shape
        )
        for label in largest
    }
    return plot_planes(grid, hit_maps)


def plot_confusion_matrix(labels: np.ndarray, categories: np.ndarray) -> figure:
    """Categories are ordered so that their best match to the classes lies on the diagonal."""
    table = build_contingency_table(labels, categories)
    matched = linear_sum_assignment(table.toarray(), maximize=True)[1]
    order = np.append(matched, np.setdiff1d(np.arange(table.shape[1]), matched))
    classes, numbers = np.unique(labels), np.unique(categories)
    cells = {
        "x": np.argsort(order)[table.col],
        "y": table.row,
        "label": classes[table.row].tolist(),
        "category": numbers[table.col],
        "images": table.data,
        "share": table.data / table.sum(axis=1)[table.row],
    }
    plot = _create_figure(
        title="Share of each class in each category",
        x_range=(-0.5, len(numbers) - 0.5),
        y_range=(len(classes) - 0.5, -0.5),
        x_axis_label="category",
        frame_width=_PLOT_SIDE,
        frame_height=int(np.clip(40 * len(classes), 160, _PLOT_SIDE)),
        tooltips=[("class", "@label"), ("category", "@category"), ("images", "@images")],
    )
    mapper = LinearColorMapper(palette=Blues256[::-1][30:], low=0, high=1)
    plot.rect("x", "y", 1, 1, source=cells, color={"field": "share", "transform": mapper})
    plot.add_layout(ColorBar(color_mapper=mapper, width=10), "right")
    for axis, names in ((plot.xaxis, numbers[order]), (plot.yaxis, classes)):
        axis.ticker = ticks = list(range(0, len(names), math.ceil(len(names) / _MAX_TICK_COUNT)))
        axis.major_label_overrides = {tick: escape_tex(str(names[tick])) for tick in ticks}
    plot.xaxis.major_label_orientation = "vertical" if len(numbers) > 25 else "horizontal"
    plot.grid.visible = False
    return plot


def plot_scores(
    curves: Mapping[str, Mapping[int, float | Sequence[float]]], measure: str = "Sivic"
) -> figure:
    """Plot a score against the number of classes.

    Parameters
    ----------
    curves : mapping
        For each curve's name, the score at each class count. Several scores are shown as their
        mean and standard deviation.
    measure : str
        The label of the vertical axis, which runs from 0 to 100.

    Returns
    -------
    Bokeh figure
    """
    all_counts = sorted({count for curve in curves.values() for count in curve})
    plot = _create_figure(
        x_axis_type="log",
        y_range=(0, 102),
        x_axis_label="classes",
        y_axis_label=measure,
        frame_width=480,
        frame_height=340,
    )
    for index, (name, curve) in enumerate(curves.items()):
        counts, colour = sorted(curve), Category10_10[index % 10]
        means = np.array([np.mean(curve[count]) for count in counts])
        deviations = np.array([np.std(curve[count]) for count in counts])
        plot.line(counts, means, color=colour, line_width=2, legend_label=name)
        plot.scatter(counts, means, color=colour, size=6)
        plot.varea(counts, means - deviations, means + deviations, color=colour, alpha=0.15)
    plot.xaxis.ticker = all_counts
    plot.xaxis.major_label_overrides = {count: str(count) for count in all_counts}
    plot.add_layout(plot.legend[0], "right")
    return plot


def plot_image_keypoints(pixels: np.ndarray, keypoints: xarray.Dataset) -> figure:
    height, width, _ = pixels.shape
    plot = _plot_pixels(
        pixels, f"{keypoints.sizes['keypoint']} keypoints", _PLOT_SIDE / max(width, height)
    )
    x, y = keypoints.x.values * width, (1 - keypoints.y.values) * height
    if "size" not in keypoints:
        plot.scatter(x, y, color="yellow", size=3)
        return plot
    radii = keypoints["size"].values * (height * width) ** 0.5 / 2
    directions = radii * np.exp(-1j * np.radians(keypoints.angle.values))
    plot.circle(x, y, radii, fill_color=None, line_color="yellow")
    plot.segment(x, y, x + directions.real, y + directions.imag, color="yellow")
    return plot


def plot_patches(patches: list[np.ndarray], title: str) -> figure:
    tiles = [np.pad(patch, [(2, 2), (2, 2), (0, 0)], constant_values=255) for patch in patches]
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % _PATCH_COLUMN_COUNT)
    starts = range(0, len(tiles), _PATCH_COLUMN_COUNT)
    rows = [np.hstack(tiles[start : start + _PATCH_COLUMN_COUNT]) for start in starts]
    return _plot_pixels(np.vstack(rows), title, 1)


def _plot_pixels(pixels: np.ndarray, title: str, zoom: float) -> figure:
    height, width, _ = pixels.shape
    plot = _create_figure(
        title=title,
        x_range=(0, width),
        y_range=(0, height),
        frame_width=round(width * zoom),
        frame_height=round(height * zoom),
    )
    rgba = np.dstack([pixels[::-1], np.full((height, width), 255, np.uint8)])
    plot.image_rgba([rgba.view(np.uint32)[..., 0]], 0, 0, width, height)
    plot.axis.visible = plot.grid.visible = False
    return plot


def _create_figure(**options: object) -> figure:
    plot = figure(tools=_TOOLS, **options)
    plot.toolbar.logo = None
    return plot
