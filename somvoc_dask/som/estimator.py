"""`SOM`, a scikit-learn estimator over NumPy, Dask, xarray and Zarr arrays."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import dask
import dask.threaded
import numpy as np
import psutil
from dask.system import CPU_COUNT
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from threadpoolctl import ThreadpoolController

from ..diagnostics.events import ItemsCompleted
from ..diagnostics.progress import create_event_stream
from ..errors import UsageError
from .bmu_search import MIN_PRUNED_UNITS
from .dask_training import TrainingState, sample_rows, train_som
from .estimator_inputs import (
    RowFunction,
    apply_sample_weight,
    get_max_result_rows,
    map_row_blocks,
    read_rows,
    validate_sample_weight,
    wrap_like_input,
)
from .label_alignment import align_sample_weight, transpose_to_fitted
from .model import SomModel
from .parameter_validation import (
    draw_seed,
    resolve_column_indices,
    resolve_thread_count,
    validate_parameters,
)
from .partitions import RowPartitions, choose_block_row_count
from .persistence import load_estimator, save_estimator
from .quality_measures import (
    compute_bmu_distances,
    compute_u_matrix,
    compute_unit_distances,
    has_topographic_error,
    measure_exact_share,
)
from .schedule import FINAL_RADIUS, TrainingStep, build_training_schedule
from .value_checks import check_finite

# Training holds about this many arrays of the map's size at once.
_WEIGHT_COPY_COUNT = 8
# Lazy data up to this size is loaded once; anything larger is streamed.
_MAX_PERSISTED_BYTES = 1 << 29
_MIN_EXACT_SHARE = 0.9
# A fit of more multiplications than this takes some seconds.
_LONG_FIT_MULTIPLICATIONS = 1e12
# The cost of an online update, relative to a row of a batch update.
_ONLINE_COST_FACTOR = 30
_PARTIAL_FIT_DECAY_FACTOR = 0.9
_PARTIAL_FIT_LEARNING_RATE = 0.02


class UnfittedError(UsageError, NotFittedError):
    """A method that needs the weights was called before `fit`."""


class SOM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A self-organising map (SOM), as a scikit-learn estimator.

    Parameters
    ----------
    shape : tuple of (int, int), default=(10, 10)
        The number of rows and columns of units.
    topology : {"rectangular", "hexagonal"}, default="rectangular"
        The grid layout. On a hexagonal grid, odd rows are offset right by half a unit.
    radius : float, default=0.5
        The final sigma of the Gaussian neighbourhood, in units. A smaller value lowers the
        quantisation error and raises the topographic error. 0 gives k-means.
    rule : {"minibatch", "batch", "online"}, default="minibatch"
        "minibatch" grows the map on sampled rows. "batch" uses all rows in every step. "online"
        is Kohonen's rule, which updates the weights after each row.
    init : {"random", "pca"}, default="random"
        Initialise the weights from random rows, or on the first two principal axes.
    epochs : float, optional
        The number of passes over the data at the final grid size. The default depends on `shape`.
    search : {"auto", "exact"}, default="auto"
        "auto" prunes the search for best-matching units on maps of at least 4,096 units; "exact"
        never does. An unpruned search returns the same units as float64 brute force on `weights_`.
    n_jobs : int, optional
        The number of threads for NumPy input. None or -1 is every core, and -2 is all but one.
    progress : bool, optional
        Whether to show progress. By default, only long fits show it.
    random_state : int, RandomState or Generator, optional
        Seeds the initialisation and the sampling of batches.

    Attributes
    ----------
    weights_ : ndarray of shape (rows, columns, n_features)
        The weight vector of each unit.
    exact_share_ : float
        The fraction of sampled rows for which the pruned search found the exact best-matching
        unit. Below 0.9, `predict` and `hits` search exactly.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names seen in `fit`, if `X` was a data frame with string column names.

    Raises
    ------
    UsageError
        From `fit`, if a parameter is invalid. The constructor does not validate.
    """

    def __init__(
        self,
        shape: tuple[int, int] = (10, 10),
        *,
        topology: str = "rectangular",
        radius: float = FINAL_RADIUS,
        rule: str = "minibatch",
        init: str = "random",
        epochs: float | None = None,
        search: str = "auto",
        n_jobs: int | None = None,
        progress: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.shape = shape
        self.topology = topology
        self.radius = radius
        self.rule = rule
        self.init = init
        self.epochs = epochs
        self.search = search
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> SOM:
        """Train a new map on `X`, and record its column labels and dimension names.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training data: a NumPy, pandas, Dask, xarray or Zarr input.
        y : None
            Ignored; present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights, aligned with `X` by row label if both have labels.

        Returns
        -------
        SOM
            This estimator.

        Raises
        ------
        UsageError
            If a parameter, `X` or `sample_weight` is invalid, or the map would not fit in memory.
        """
        grid = validate_parameters(self.get_params(deep=False))
        # A failed fit must not leave the previous map beside the new labels.
        self.__dict__.pop("_state", None)
        rows, self._labels = read_rows(self, X)
        rows, weights = apply_sample_weight(rows, align_sample_weight(sample_weight, X))
        _check_memory(
            _WEIGHT_COPY_COUNT * grid.unit_count, rows.shape[1], "the map", "choose a smaller shape"
        )
        schedule = build_training_schedule(grid, rows.shape[0], self.radius, self.rule, self.epochs)
        if self.search == "exact":
            schedule = [replace(step, pruned=False) for step in schedule]
        return self._train(rows, weights, schedule, self.init)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> SOM:
        """Update the map with one training step on `X`, at the final radius.

        On an unfitted estimator, this calls `fit`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A NumPy, pandas, Dask, xarray or Zarr input. Labelled columns are aligned with `fit`.
        y : None
            Ignored; present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights, aligned with `X` by row label if both have labels.

        Returns
        -------
        SOM
            This estimator.

        Raises
        ------
        UsageError
            If a parameter, `X` or `sample_weight` is invalid, or the columns differ from `fit`.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        validate_parameters(self.get_params(deep=False))
        X = self._transpose_input(X)
        rows, _ = read_rows(self, X, self._labels)
        rows, weights = apply_sample_weight(rows, align_sample_weight(sample_weight, X))
        model, running_sums, _ = self._state
        pruned = model.pruned and self.search != "exact"
        step = TrainingStep(
            0, model.grid, self.radius, rows.shape[0], _PARTIAL_FIT_DECAY_FACTOR, pruned=pruned
        )
        if self.rule == "online":
            step = replace(step, learning_rate=_PARTIAL_FIT_LEARNING_RATE)
        return self._train(rows, weights, [step], TrainingState(model, running_sums))

    def predict(self, X: Any) -> Any:
        """Return the best-matching unit of each row of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A NumPy, pandas, Dask, xarray or Zarr input. Labelled columns are aligned with `fit`.

        Returns
        -------
        array of shape (n_samples,)
            Row-major unit indices: `divmod(index, columns)` is the grid position. Lazy input gives
            a lazy result, and xarray input keeps its row coordinates.

        Raises
        ------
        NotFittedError
            If the estimator is not fitted.
        UsageError
            If `X` has invalid values, or its columns differ from those in `fit`.
        """
        X = self._transpose_input(X)
        return wrap_like_input(X, self._map_rows(X, SomModel.find_bmus, np.int32))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Train a new map on `X`, and return the best-matching unit of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training data: a NumPy, pandas, Dask, xarray or Zarr input.
        y : None
            Ignored; present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights, aligned with `X` by row label if both have labels.

        Returns
        -------
        array of shape (n_samples,)
            Row-major unit indices: `divmod(index, columns)` is the grid position. Lazy input gives
            a lazy result, and xarray input keeps its row coordinates.

        Raises
        ------
        UsageError
            If a parameter, `X` or `sample_weight` is invalid, or the map would not fit in memory.
        """
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def transform(self, X: Any) -> Any:
        """Return the Euclidean distance from each row of `X` to every unit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A NumPy, pandas, Dask, xarray or Zarr input. Labelled columns are aligned with `fit`.

        Returns
        -------
        array of shape (n_samples, rows * columns)
            Distances to the units in row-major order. Lazy input gives a lazy result.

        Raises
        ------
        NotFittedError
            If the estimator is not fitted.
        UsageError
            If `X` has invalid values, or its columns differ from those in `fit`.
            Also if the result for in-memory input would not fit in memory.
        """
        X, dtype = self._transpose_input(X), self._model.origin.dtype
        return wrap_like_input(
            X, self._map_rows(X, compute_unit_distances, dtype, self._n_features_out)
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negated quantisation error, so that higher is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A NumPy, pandas, Dask, xarray or Zarr input. Labelled columns are aligned with `fit`.
        y : None
            Ignored; present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights, aligned with `X` by row label if both have labels.

        Returns
        -------
        float
            `-quantisation_error(X, sample_weight)`.

        Raises
        ------
        NotFittedError
            If the estimator is not fitted.
        UsageError
            If `X` or `sample_weight` is invalid, or the columns differ from those in `fit`.
        """
        return -self.quantisation_error(X, sample_weight)

    def quantisation_error(self, X: Any, sample_weight: Any = None) -> float:
        """Return the mean distance from a row to its best-matching unit, by exact search.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A NumPy, pandas, Dask, xarray or Zarr input. Labelled columns are aligned with `fit`.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights, aligned with `X` by row label if both have labels.

        Returns
        -------
        float
            The weighted mean Euclidean distance.

        Raises
        ------
        NotFittedError
            If the estimator is not fitted.
        UsageError
            If `X` or `sample_weight` is invalid, or the columns differ from those in `fit`.
        """
        return self._average_over_rows(X, compute_bmu_distances, sample_weight)

    def topographic_error(self, X: Any, sample_weight: Any = None) -> float:
        """Return the fraction of rows whose two nearest units are not adjacent, by exact search.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A NumPy, pandas, Dask, xarray or Zarr input. Labelled columns are aligned with `fit`.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights, aligned with `X` by row label if both have labels.

        Returns
        -------
        float
            The weighted fraction, from 0 to 1.

        Raises
        ------
        NotFittedError
            If the estimator is not fitted.
        UsageError
            If `X` or `sample_weight` is invalid, or the columns differ from those in `fit`.
        """
        return self._average_over_rows(X, has_topographic_error, sample_weight)

    def hits(self, X: Any) -> Any:
        """Count the rows of `X` for which each unit is the best-matching unit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A NumPy, pandas, Dask, xarray or Zarr input. Labelled columns are aligned with `fit`.

        Returns
        -------
        array of shape (rows, columns)
            The hit map. Lazy input gives a lazy result.

        Raises
        ------
        NotFittedError
            If the estimator is not fitted.
        UsageError
            If `X` has invalid values, or its columns differ from those in `fit`.
        """
        grid = self._model.grid
        bmus = self._map_rows(self._transpose_input(X), SomModel.find_bmus, np.int32)
        return np.bincount(bmus, minlength=grid.unit_count).reshape(grid.shape)

    def u_matrix(self) -> np.ndarray:
        """Return the U-matrix.

        Returns
        -------
        ndarray of shape (rows, columns)
            Each unit's mean Euclidean distance to its adjacent units.

        Raises
        ------
        NotFittedError
            If the estimator is not fitted.
        """
        return compute_u_matrix(self._model)

    def component_planes(self) -> np.ndarray:
        """Return the weights as one plane per feature.

        Returns
        -------
        ndarray of shape (n_features, rows, columns)
            `weights_` with its last axis first.

        Raises
        ------
        NotFittedError
            If the estimator is not fitted.
        """
        return np.moveaxis(self.weights_, 2, 0)

    def plot_hits(self, X: Any) -> Any:
        """Plot the hit map of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A NumPy, pandas, Dask, xarray or Zarr input. Labelled columns are aligned with `fit`.

        Returns
        -------
        bokeh.models.LayoutDOM
            A plot for `bokeh.io.show` or `somvoc_dask.save_plot`.

        Raises
        ------
        NotFittedError
            If the estimator is not fitted.
        UsageError
            If `X` has invalid values, or its columns differ from those in `fit`.
        """
        return self._plot_planes({"Hits": np.asarray(self.hits(X))})

    def plot_u_matrix(self) -> Any:
        """Plot the U-matrix.

        Returns
        -------
        bokeh.models.LayoutDOM
            A plot for `bokeh.io.show` or `somvoc_dask.save_plot`.

        Raises
        ------
        NotFittedError
            If the estimator is not fitted.
        """
        return self._plot_planes({"U-matrix": self.u_matrix()})

    def plot_components(self, columns: Sequence[int | str] | None = None) -> Any:
        """Plot the component planes of `columns`.

        Parameters
        ----------
        columns : sequence of int or str, optional
            Column indices or labels. By default, the first 12 columns.

        Returns
        -------
        bokeh.models.LayoutDOM
            A plot for `bokeh.io.show` or `somvoc_dask.save_plot`.

        Raises
        ------
        NotFittedError
            If the estimator is not fitted.
        UsageError
            If `columns` is empty, or has an unknown index or label.
        """
        planes, labels = self.component_planes(), self._labels.columns
        indices = resolve_column_indices(columns, labels, len(planes))
        names = [f"Column {index}" for index in range(len(planes))]
        if labels and labels != list(range(len(planes))):
            names = list(map(str, labels))
        return self._plot_planes({names[index]: planes[index] for index in indices})

    def save(self, location: str | os.PathLike) -> None:
        """Write the fitted estimator as a Zarr group.

        Parameters
        ----------
        location : str or path-like
            A path or URL that does not exist yet.

        Raises
        ------
        NotFittedError
            If the estimator is not fitted.
        SomvocError
            If `location` is invalid, exists or cannot be written.
        """
        _check_fitted(self)
        save_estimator(self, location)

    @classmethod
    def load(cls, location: str | os.PathLike) -> SOM:
        """Read an estimator that `save` wrote.

        Parameters
        ----------
        location : str or path-like
            The path or URL of the Zarr group.

        Returns
        -------
        SOM
            The fitted estimator, which `partial_fit` can continue to train.

        Raises
        ------
        SomvocError
            If `location` is invalid, is not a complete saved SOM, or has a later format version.
        """
        return load_estimator(cls, location)

    @property
    def weights_(self) -> np.ndarray:
        """The weight vector of each unit, of shape (rows, columns, n_features)."""
        return self._model.weights

    @property
    def _model(self) -> SomModel:
        _check_fitted(self)
        return self._state.model

    @property
    def _n_features_out(self) -> int:
        return self._model.grid.unit_count

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _transpose_input(self, X: Any) -> Any:
        _check_fitted(self)
        return transpose_to_fitted(X, self._labels)

    def _train(
        self,
        rows: Any,
        weights: np.ndarray | None,
        schedule: list[TrainingStep],
        init: TrainingState | str,
    ) -> SOM:
        seed = draw_seed(self.random_state)
        data = RowPartitions.from_array(rows, choose_block_row_count(*rows.shape))
        is_eager = isinstance(rows, np.ndarray)
        multiplication_count = rows.shape[1] * sum(
            step.batch_size
            * step.grid.unit_count
            * (_ONLINE_COST_FACTOR if step.learning_rate else 1)
            for step in schedule
        )
        events = create_event_stream(
            multiplication_count > _LONG_FIT_MULTIPLICATIONS
            if self.progress is None
            else self.progress
        )
        with (
            self._open_thread_pool() as pool,
            events.track_stage("SOM", len(schedule), "steps"),
        ):
            scheduler = partial(dask.threaded.get, pool=pool) if is_eager else None
            if not is_eager and rows.nbytes <= _MAX_PERSISTED_BYTES:
                data = replace(data, blocks=dask.persist(*data.blocks), is_in_memory=True)
            state = train_som(
                data,
                schedule,
                seed,
                init,
                sample_weight=weights,
                on_progress=lambda step_count, *_: events.emit(ItemsCompleted(step_count)),
                precision="exact" if self.search == "exact" else "auto",
                scheduler=scheduler,
            )
            model, self.exact_share_ = replace(state.model, refined=True), 1.0
            if model.pruned and model.grid.unit_count >= MIN_PRUNED_UNITS:
                self.exact_share_ = measure_exact_share(model, sample_rows(data, seed, scheduler))
        pruned = model.pruned and self.exact_share_ >= _MIN_EXACT_SHARE
        self._state = TrainingState(replace(model, pruned=pruned), state.running_sums)
        return self

    def _map_rows(
        self,
        X: Any,
        function: RowFunction,
        dtype: DTypeLike,
        output_column_count: int = 0,
        exact: bool = False,
    ) -> Any:
        """Apply `function(model, block)` to the row blocks of `X`, lazily or on threads."""
        model = self._model
        if model.pruned and (exact or self.search == "exact"):
            model = replace(model, pruned=False)
        rows, _ = read_rows(self, X, self._labels)
        if not isinstance(rows, np.ndarray):
            return map_row_blocks(rows, function, model, dtype, output_column_count)
        if output_column_count:
            _check_memory(
                2 * len(rows), output_column_count, "the result", "pass fewer rows, or a Dask array"
            )
        result = np.empty(
            (len(rows), output_column_count) if output_column_count else len(rows), dtype
        )
        block_size = min(
            choose_block_row_count(*rows.shape), get_max_result_rows(output_column_count)
        )

        def fill_block(start: int) -> None:
            check_finite(block := rows[start : start + block_size], start)
            result[start : start + block_size] = function(model, block)

        with self._open_thread_pool() as pool:
            list(pool.map(fill_block, range(0, len(rows), block_size)))
        return result

    def _average_over_rows(self, X: Any, function: RowFunction, sample_weight: Any) -> float:
        X = self._transpose_input(X)
        values = self._map_rows(X, function, float, exact=True)
        if sample_weight is None:
            return float(values.mean())
        if np.isnan(values.shape[0]):
            values = values.compute()
        weights = validate_sample_weight(align_sample_weight(sample_weight, X), values.shape[0])
        return float((values * weights).sum() / weights.sum())

    def _plot_planes(self, planes: dict[str, np.ndarray]) -> Any:
        from .plane_plots import plot_planes

        return plot_planes(self._model.grid, planes)

    @contextmanager
    def _open_thread_pool(self) -> Iterator[ThreadPoolExecutor]:
        thread_count = resolve_thread_count(self.n_jobs, CPU_COUNT)
        with _get_threadpool_controller().limit(limits=1), ThreadPoolExecutor(thread_count) as pool:
            yield pool


# Finding the native thread pools takes longer than a small fit.
_get_threadpool_controller = cache(ThreadpoolController)


def _check_fitted(estimator: SOM) -> None:
    if not estimator.__sklearn_is_fitted__():
        raise UnfittedError("this SOM is not fitted yet; call fit first")


def _check_memory(row_count: int, column_count: int, description: str, remedy: str) -> None:
    """Raise `UsageError` if a float32 array of this size exceeds the machine's memory."""
    required_bytes, total_bytes = 4 * row_count * (column_count + 1), psutil.virtual_memory().total
    if required_bytes > total_bytes:
        raise UsageError(
            f"{description} needs about {required_bytes / 1e9:,.0f} GB for {column_count:,} "
            f"columns, and this machine has {total_bytes / 1e9:,.0f} GB; {remedy}"
        )
