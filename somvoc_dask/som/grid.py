"""The geometry of a SOM's grid, and its Gaussian neighbourhood function."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

# Beyond this many radii the Gaussian is truncated, which also keeps denormal numbers out.
_TRUNCATION_RADII = 5.0
# A kernel for a longer side than this is stored as a sparse band matrix.
_MAX_DENSE_KERNEL_SIDE = 512
_HEXAGONAL_ROW_PITCH = 0.75**0.5


@dataclass(frozen=True)
class Grid:
    """Units in row-major order. On a hexagonal grid, odd rows are offset right by half a unit."""

    rows: int
    columns: int
    hexagonal: bool = False

    @property
    def unit_count(self) -> int:
        return self.rows * self.columns

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    def compute_coordinates(self, units: np.ndarray) -> np.ndarray:
        """Return the (y, x) of each of `units`. Direct neighbours are at distance 1."""
        row, column = np.divmod(units, self.columns)
        if self.hexagonal:
            return np.stack([row * _HEXAGONAL_ROW_PITCH, column + row % 2 / 2], axis=-1)
        return np.stack([row, column], axis=-1).astype(float)

    def are_adjacent(self, units: np.ndarray, other_units: np.ndarray) -> np.ndarray:
        """Return whether each pair is adjacent. A unit has 8 neighbours, or 6 if hexagonal."""
        return (
            np.square(self.compute_coordinates(units) - self.compute_coordinates(other_units)).sum(
                axis=-1
            )
            < 2.5
        )

    def halve_sides(self) -> Grid:
        """Return the grid with each side halved, rounding up, but not to below two units."""
        rows, columns = (max(min(side, 2), (side + 1) // 2) for side in self.shape)
        return Grid(rows, columns, self.hexagonal)

    def apply_gaussian_blur(self, values: np.ndarray, radius: float) -> np.ndarray:
        """Convolve `values`, one row per unit, with a Gaussian of sigma `radius`, in 1-D passes."""
        if radius == 0:
            return values
        planes = values.reshape(self.rows, self.columns, -1)
        if not self.hexagonal:
            return _blur_planes(planes, radius, radius).reshape(values.shape)
        # With a gap after every unit, a hexagonal grid is a rectangular one.
        spaced = np.zeros((self.rows, 2 * self.columns, planes.shape[2]), values.dtype)
        spaced[::2, ::2], spaced[1::2, 1::2] = planes[::2], planes[1::2]
        spaced = _blur_planes(spaced, radius / _HEXAGONAL_ROW_PITCH, 2 * radius)
        blurred = np.empty_like(planes)
        blurred[::2], blurred[1::2] = spaced[::2, ::2], spaced[1::2, 1::2]
        return blurred.reshape(values.shape)

    def interpolate_values(self, values: np.ndarray, target_grid: Grid) -> np.ndarray:
        """Interpolate `values`, one row per unit, bilinearly onto `target_grid`."""
        planes = values.reshape(self.rows, self.columns, -1)
        for axis, side in enumerate(target_grid.shape):
            coordinates = np.linspace(0, planes.shape[axis] - 1, side, dtype=np.float32)
            lower = planes.take(np.floor(coordinates).astype(int), axis)
            upper = planes.take(np.ceil(coordinates).astype(int), axis)
            planes = lower + (upper - lower) * (coordinates % 1).reshape(-1, *[1] * (2 - axis))
        return planes.reshape(target_grid.unit_count, -1)


def _blur_planes(planes: np.ndarray, row_radius: float, column_radius: float) -> np.ndarray:
    rows, columns, _ = planes.shape
    planes = (_build_gaussian_kernel(rows, row_radius) @ planes.reshape(rows, -1)).reshape(
        planes.shape
    )
    kernel = _build_gaussian_kernel(columns, column_radius)
    if isinstance(kernel, np.ndarray):
        return kernel @ planes
    return np.stack([kernel @ row for row in planes])


def _build_gaussian_kernel(side: int, radius: float) -> np.ndarray | scipy.sparse.csr_array:
    max_offset = min(side - 1, int(_TRUNCATION_RADII * radius))
    offsets = np.arange(-max_offset, max_offset + 1)
    weights = np.exp(-0.5 * (offsets / radius) ** 2).astype(np.float32)
    band = scipy.sparse.diags_array(list(weights), offsets=offsets, shape=(side, side))
    return band.toarray() if side <= _MAX_DENSE_KERNEL_SIDE else band.tocsr()
