"""Bokeh plots of values on a map's grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from bokeh.layouts import gridplot
from bokeh.models import ColorBar, LinearColorMapper
from bokeh.palettes import Viridis256
from bokeh.plotting import figure

from .grid import Grid


def plot_planes(grid: Grid, planes: Mapping[str, np.ndarray]) -> Any:
    """Return a Bokeh layout with one plot for each title and (rows, columns) array in `planes`."""
    side_pixels = 420 if len(planes) == 1 else 220
    return arrange_plots(
        [plot_plane(grid, title, plane, side_pixels) for title, plane in planes.items()]
    )


def arrange_plots(plots: list[Any]) -> Any:
    """Return the only plot in `plots`, or a grid of them with four columns."""
    return plots[0] if len(plots) == 1 else gridplot(plots, ncols=4)


def plot_plane(grid: Grid, title: str, plane: np.ndarray, side_pixels: int) -> Any:
    """Return a heat map of `plane` whose longer side is `side_pixels`."""
    row, column = np.divmod(np.arange(grid.unit_count), grid.columns)
    y, x = grid.compute_coordinates(np.arange(grid.unit_count)).T
    extents = np.array([x.max(), y.max()]) + 1.2
    width, height = np.maximum(40, side_pixels * extents / extents.max()).astype(int).tolist()
    plot: Any = figure(
        x_range=(-0.6, x.max() + 0.6),
        y_range=(y.max() + 0.6, -0.6),
        frame_width=width,
        frame_height=height,
        tools="pan,wheel_zoom,reset,save",
        tooltips=[("row", "@row"), ("column", "@column"), ("value", "@value")],
    )
    plot.title = escape_tex(title)
    colour_mapper = LinearColorMapper(
        palette=Viridis256, low=float(plane.min()), high=float(plane.max())
    )
    source = {"row": row, "column": column, "value": plane.ravel()}
    glyph_options = {"color": {"field": "value", "transform": colour_mapper}, "source": source}
    if grid.hexagonal:
        source.update(q=column + (row + 1) // 2, r=-row)
        plot.hex_tile("q", "r", size=3**-0.5, **glyph_options)
    else:
        plot.rect("column", "row", 1, 1, **glyph_options)
    plot.add_layout(
        ColorBar(color_mapper=colour_mapper, width=10), "right" if height > 80 else "below"
    )
    plot.axis.visible = plot.grid.visible = False
    plot.outline_line_color = plot.toolbar.logo = None
    return plot


def escape_tex(text: str) -> str:
    """Escape `text`, since Bokeh renders text between `$$` or escaped brackets as TeX."""
    return text.replace("$$", "$\u200b$").replace("\\", "\\\u200b")
