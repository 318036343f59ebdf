"""The Python interface to a finished run."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate

from numpy.typing import ArrayLike

from .errors import DamagedStoreError, EditSavedInterrupt, SomvocError, UsageError
from .execution.executor import TaskExecutor
from .io.paths import Location, expand_shard_ranges, is_array, resolve_paths
from .operations.directory_export import write_category_directories
from .operations.duplicate_listing import build_duplicate_table
from .operations.editing import Category, Editor
from .operations.evaluation import evaluate_result
from .operations.image_lookup import ImageFinder
from .operations.insertion import insert_sources
from .operations.labelling import get_labels, read_examples
from .operations.prediction import Prediction, predict_categories
from .operations.report_edits import apply_edit_file
from .operations.retrieval import find_similar_images
from .operations.run_information import collect_information
from .operations.table_export import write_csv, write_parquet
from .pipeline.inputs.format_selection import get_input_format
from .pipeline.runner import create_executor, record_stage_seconds
from .pipeline.transaction import Transaction, open_transaction
from .report.builder import ReportBuilder
from .report.notebook import render_summary_html
from .settings import make_integer_parser, parse_argument
from .storage.manifest import Root
from .storage.result import OutputTable, Result
from .storage.root import load_root
from .storage.tables import JsonObject, TableStore

if TYPE_CHECKING:
    import pandas
    import xarray
    from bokeh.models import LayoutDOM

type Sources = Location | Iterable[Location]

UNFINISHED_RUN_WARNING = "a later run has not finished; these are the results from before it"
_MAX_SIMILAR_COUNT = 10_000
_WORD_PATCH_SIDE = 64


def _read_consistently[**P, T](
    method: Callable[Concatenate["Run", P], T],
) -> Callable[Concatenate["Run", P], T]:
    """Start `method` again on the new result if it fails on one that a writer has replaced."""

    @wraps(method)
    def call_with_retries(self: "Run", /, *arguments: P.args, **options: P.kwargs) -> T:
        while True:
            try:
                self._result.load_result_table()
                return method(self, *arguments, **options)
            except SomvocError:
                if not self._reload_result():
                    raise

    return call_with_retries


class Run:
    """A finished run, from `categorise` or `open_run`. Nothing is read until it is needed.

    Each call reads one consistent result, even while another process changes the run. Each raises
    SomvocError if the store is damaged, and an edit or `add` does so if another process is writing.
    """

    def __init__(self, store: TableStore, root: Root, result: Result | None = None) -> None:
        self._store = store
        self._set_root(root, result)

    def __repr__(self) -> str:
        return f"somvoc_dask.open_run({self.location!r})"

    @property
    def location(self) -> str:
        """The absolute path or URL of the run's directory."""
        return self._store.location

    @cached_property
    @_read_consistently
    def dataset(self) -> "xarray.Dataset":
        """Each image's export columns, and `histogram`, `codebook` and `map` as Dask arrays."""
        from .operations.dataset import build_dataset

        return build_dataset(self._result)

    @_read_consistently
    def info(self) -> JsonObject:
        """Return the run's counts, settings, timings and skipped files.

        Returns
        -------
        dict
            What `somvoc info --json` prints, without `stale`.
        """
        return collect_information(self._result)

    @_read_consistently
    def stale(self) -> list[str]:
        """List the sources, without opening an image, and compare them with the run.

        Returns
        -------
        list of str
            Why the result may be out of date. Empty if it is current.
        """
        reasons = [UNFINISHED_RUN_WARNING] if self._root.pending else []
        try:
            has_changed = get_input_format(self._result.manifest.inputs).has_changed(self._result)
        except DamagedStoreError:
            raise
        except SomvocError as error:
            return [*reasons, f"the images could not be checked: {error}"]
        if has_changed:
            reasons.append(
                "files were added, changed or deleted since this run; "
                f"update it with: somvoc run -o {self.location}"
            )
        return reasons

    @_read_consistently
    def evaluate(
        self,
        labels: Location | None = None,
        unseen: Sources | None = None,
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        progress: bool = True,
    ) -> dict[str, float]:
        """Score the categories against labels, in per cent.

        Parameters
        ----------
        labels : path, optional
            A table of `path,label`. By default an image's label is its directory.
        unseen : path or iterable of paths, optional
            Other images, on which to measure the paper's class accuracy.
        workers, scheduler, progress
            As for `categorise`.

        Returns
        -------
        dict
            `images`, `classes`, `categories`, `sivic`, `sivic_tree`, `accuracy`, `nmi`, `ami` and
            `ari`; with `unseen`, also `unseen_images` and `class_accuracy`.

        Raises
        ------
        SomvocError
            If the table is invalid or incomplete, or all images are in one directory.
        """
        if is_array(unseen):
            raise UsageError(
                f"unseen is an array of shape {getattr(unseen, 'shape', None)}, whose rows have no "
                "labels; give paths of images, or use run.predict for vectors"
            )
        sources = [] if unseen is None else resolve_paths(unseen)
        prediction = (
            self._predict_sources(sources, workers, scheduler, progress) if sources else None
        )
        return evaluate_result(self._result, labels, prediction)

    @_read_consistently
    def predict(
        self,
        sources: Sources | ArrayLike,
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        progress: bool = True,
    ) -> "pandas.DataFrame":
        """Return the categories of other images or vectors. The store is not changed.

        Parameters
        ----------
        sources : path, iterable of paths, or array
            Images, or for a run on vectors, vectors. A skipped file gives a warning.
        workers, scheduler, progress
            As for `categorise`.

        Returns
        -------
        pandas.DataFrame
            `path`, `category`, `name`, `confidence`, `outlier` and `unit`.

        Raises
        ------
        SomvocError
            If `sources` are not of the run's kind, or none can be read.
        """
        return _create_data_frame(
            self._predict_sources(sources, workers, scheduler, progress).table
        )

    @_read_consistently
    def similar(self, image: Location, count: int = 20) -> "pandas.DataFrame":
        """Return the images that are nearest to `image`, nearest first.

        Parameters
        ----------
        image : path
            An image in or outside the run.
        count : int
            From 1 to 10,000.

        Returns
        -------
        pandas.DataFrame
            `path`, `category`, `name` and the cosine `similarity`.

        Raises
        ------
        SomvocError
            If `image` is neither in the run nor a readable image.
        """
        count = parse_argument("count", count, make_integer_parser(1, _MAX_SIMILAR_COUNT))
        return _create_data_frame(find_similar_images(self._result, image, count))

    @_read_consistently
    def duplicates(self) -> "pandas.DataFrame":
        """Return the exact, resized, recompressed and slightly cropped copies.

        Returns
        -------
        pandas.DataFrame
            `path`, `category`, `name`, `group`, `best` and `exact`. Each group's best is first.
        """
        return _create_data_frame(build_duplicate_table(self._result))

    @_read_consistently
    def keypoints(self, image: Location) -> "xarray.Dataset":
        """Return an image's keypoints and local descriptors.

        Parameters
        ----------
        image : path
            An absolute path, a path within its source, or a unique file name.

        Returns
        -------
        xarray.Dataset
            `x` and `y` from 0 to 1, `weight` and `descriptor`; for SIFT and ORB also `size`,
            `angle` and `response`.

        Raises
        ------
        SomvocError
            If `image` is not in the run, or its file is needed and has changed.
        """
        from .operations.keypoints import load_keypoints

        return load_keypoints(self._result, self._find_row(image))

    @_read_consistently
    def plot_keypoints(self, image: Location) -> "LayoutDOM":
        """Plot an image with its keypoints.

        Parameters
        ----------
        image : path
            An absolute path, a path within its source, or a unique file name.

        Returns
        -------
        Bokeh model

        Raises
        ------
        SomvocError
            If `image` names no image of the run, or several.
        """
        from .operations.keypoints import load_display_pixels
        from .operations.plotting import plot_image_keypoints

        keypoints = self.keypoints(image)
        return plot_image_keypoints(
            load_display_pixels(self._result.catalogue, self._find_row(image)), keypoints
        )

    @_read_consistently
    def plot_word(self, word: int, patches: int = 24) -> "LayoutDOM":
        """Plot the image patches that are nearest to a visual word.

        Parameters
        ----------
        word : int
            The word's index in the codebook.
        patches : int
            The largest number of patches to show.

        Returns
        -------
        Bokeh model

        Raises
        ------
        SomvocError
            If the codebook has no such word.
        """
        from .operations.keypoints import find_word_patches
        from .operations.plotting import plot_patches

        return plot_patches(
            find_word_patches(self._result.catalogue, word, patches, _WORD_PATCH_SIDE),
            f"Word {word}",
        )

    @_read_consistently
    def plot_hits(self, labels: Location | None = None) -> "LayoutDOM":
        """Plot a hit map for each of the 24 largest classes.

        Parameters
        ----------
        labels : path, optional
            A table of `path,label`. By default an image's label is its directory.

        Returns
        -------
        Bokeh model

        Raises
        ------
        SomvocError
            If the table is invalid or incomplete, or all images are in one directory.
        """
        from .operations.plotting import plot_class_hits

        result = self._result
        return plot_class_hits(result.fit.som.grid, result.columns.bmus, get_labels(result, labels))

    @_read_consistently
    def plot_u_matrix(self) -> "LayoutDOM":
        """Plot each unit's mean distance to its adjacent units.

        Returns
        -------
        Bokeh model
        """
        from .som.plane_plots import plot_planes
        from .som.quality_measures import compute_u_matrix

        som = self._result.fit.som
        return plot_planes(som.grid, {"U-matrix": compute_u_matrix(som)})

    @_read_consistently
    def plot_confusion(self, labels: Location | None = None) -> "LayoutDOM":
        """Plot the share of each class in each category.

        Parameters
        ----------
        labels : path, optional
            A table of `path,label`. By default an image's label is its directory.

        Returns
        -------
        Bokeh model

        Raises
        ------
        SomvocError
            If the table is invalid or incomplete, or all images are in one directory.
        """
        from .operations.plotting import plot_confusion_matrix

        return plot_confusion_matrix(
            get_labels(self._result, labels), self._result.columns.categories
        )

    @_read_consistently
    def to_csv(self, file: Location) -> None:
        """Write one row for each image, as UTF-8.

        Parameters
        ----------
        file : path
            A new file, or "-" for standard output.

        Raises
        ------
        SomvocError
            If `file` exists.
        """
        write_csv(self._result.build_export_table(), file)

    @_read_consistently
    def to_parquet(self, file: Location) -> None:
        """Write one row for each image, as Parquet.

        Parameters
        ----------
        file : path
            A new file.

        Raises
        ------
        SomvocError
            If `file` exists, or pyarrow is not installed.
        """
        write_parquet(self._result.build_export_table(), file)

    @_read_consistently
    def to_folders(self, folder: Location, links: bool = False) -> None:
        """Copy the images into one directory for each category.

        Parameters
        ----------
        folder : path
            A new or empty directory outside the sources.
        links : bool
            Make symbolic links instead of copies.

        Raises
        ------
        SomvocError
            If `folder` is in use, or an image is missing or has changed.
        """
        write_category_directories(self._result, folder, links)

    @_read_consistently
    def report(self, to: Location | None = None, labels: Location | None = None) -> Path:
        """Bring the run's report up to date, or write a copy of it.

        Parameters
        ----------
        to : path, optional
            A new directory for a copy with no absolute paths. The store is then only read.
        labels : path, optional
            A table of `path,label`. By default an image's label is its directory.

        Returns
        -------
        Path
            The report's page.

        Raises
        ------
        SomvocError
            If `to` is in use, or is omitted for a run in an object store.
        """
        if to is not None:
            return ReportBuilder(self._result, self._root.run_id, labels).copy_report(to)
        if self._store.is_remote:
            raise UsageError("the run is not on this machine; copy its report here with --to DIR")
        self._reload_result()
        builder = ReportBuilder(self._result, self._root.run_id, labels)
        if not (builder.is_current() and self._root.are_columns_current):
            executor = create_executor(self._store)
            with open_transaction(self._store) as transaction, executor.cluster:
                self._set_root(transaction.root)
                transaction.update_export_columns(self._result)
                self._set_root(transaction.root, self._result)
                ReportBuilder(self._result, self._root.run_id, labels).write_report(executor)
        return builder.page_path

    def add(
        self,
        sources: Sources,
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        progress: bool = True,
    ) -> "Run":
        """Assign new images to the existing categories. No other image's category changes.

        Parameters
        ----------
        sources : path or iterable of paths
            Images, as for `categorise`. Files that the run holds are passed over.
        workers, scheduler, progress
            As for `categorise`.

        Returns
        -------
        Run
            This run.

        Raises
        ------
        SomvocError
            If a source is unavailable, or the run was made from vectors.
        """
        paths, executor = (
            expand_shard_ranges(resolve_paths(sources)),
            create_executor(self._store, workers, scheduler, progress),
        )
        with self._open_for_change() as transaction, executor.cluster:
            result = insert_sources(executor, self._result, paths)
            self._publish_result(
                executor, transaction, record_stage_seconds(executor, result, self._root.published)
            )
        return self

    def rename(self, category: Category, name: str) -> list[str]:
        """Give a category a name.

        Parameters
        ----------
        category : int or str
            A category's number or name.
        name : str
            At most 200 characters. An empty one removes the name.

        Returns
        -------
        list of str
            What was done.

        Raises
        ------
        SomvocError
            If `category` is unknown or ambiguous, or `name` is too long.
        """
        return self._make_edit(lambda editor: editor.rename_category(category, name))

    def merge(self, *categories: Category) -> list[str]:
        """Join categories. The first keeps its number.

        Parameters
        ----------
        *categories : int or str
            The numbers or names of at least two categories.

        Returns
        -------
        list of str
            What was done.

        Raises
        ------
        SomvocError
            If a category is unknown or ambiguous.
        """
        return self._make_edit(lambda editor: editor.merge_categories(categories))

    def split(self, category: Category, into: int = 2) -> list[str]:
        """Divide a category where the dendrogram does. The largest part keeps its number and name.

        Parameters
        ----------
        category : int or str
            A category's number or name.
        into : int
            The number of parts.

        Returns
        -------
        list of str
            What was done.

        Raises
        ------
        SomvocError
            If `category` is unknown, or covers too few units.
        """
        return self._make_edit(lambda editor: editor.split_category(category, into))

    def move(self, images: Sources, to: Category | None) -> list[str]:
        """Move images, and their exact copies, to another category.

        Parameters
        ----------
        images : path or iterable of paths
            Absolute paths, paths within their source, or unique file names.
        to : int, str or None
            A category's number or name, or None for a new category.

        Returns
        -------
        list of str
            What was done.

        Raises
        ------
        SomvocError
            If an image or `to` is unknown or ambiguous.
        """
        paths = [images] if isinstance(images, Location) else images

        def move_images(editor: Editor) -> None:
            editor.move_images(
                list(map(ImageFinder.from_result(editor.result).find_image, paths)), to
            )

        return self._make_edit(move_images)

    def name(self, examples: Location | Mapping[Location, str]) -> list[str]:
        """Give each category the commonest label among its examples, unless that is a tie.

        Parameters
        ----------
        examples : path or mapping
            A table of `path,label`, or a label for each of some paths.

        Returns
        -------
        list of str
            What was done.

        Raises
        ------
        SomvocError
            If there is no example, or one is not in the run.
        """
        return self._make_edit(
            lambda editor: editor.name_from_examples(read_examples(editor.result, examples))
        )

    def apply(self, file: Location) -> list[str]:
        """Make the edits that were saved from the report, as one edit. None is made twice.

        Parameters
        ----------
        file : path
            The file that the report saved.

        Returns
        -------
        list of str
            What was done.

        Raises
        ------
        SomvocError
            If `file` is damaged, or from another run or another numbering of the categories.
        """
        return self._make_edit(
            lambda editor: apply_edit_file(editor, Path(file), self._root.run_id)
        )

    def undo(self) -> list[str]:
        """Take back the last edit.

        Returns
        -------
        list of str
            What was done.

        Raises
        ------
        SomvocError
            If there is no edit.
        """
        return self._make_edit(Editor.undo_edit)

    def redo(self) -> list[str]:
        """Make the last undone edit again. A new edit discards what was undone.

        Returns
        -------
        list of str
            What was done.

        Raises
        ------
        SomvocError
            If no edit was undone.
        """
        return self._make_edit(Editor.redo_edit)

    @_read_consistently
    def _repr_html_(self) -> str:
        return render_summary_html(self._result)

    def _set_root(self, root: Root, result: Result | None = None) -> None:
        """Show the result that `root` publishes. `result` is that result, if it has been read."""
        if not root.published:
            raise SomvocError(
                f"the run at {self.location} has not finished; "
                "give the same `somvoc run` command again to resume it"
            )
        vars(self).pop("dataset", None)
        self._root, self._result = root, result or Result(self._store, root.published)

    def _reload_result(self) -> bool:
        """Open the latest result, and return whether it differs from the one that was open."""
        root, previous = load_root(self._store), self._root
        if not root or (root.revision, root.published) == (previous.revision, previous.published):
            return False
        self._set_root(root)
        return True

    @contextmanager
    def _open_for_change(self) -> Iterator[Transaction]:
        with open_transaction(self._store) as transaction:
            if transaction.root.pending:
                raise SomvocError(
                    f"a later run has not finished; resume it with: somvoc run -o {self.location}"
                )
            self._set_root(transaction.root)
            yield transaction

    def _publish_result(
        self, executor: TaskExecutor, transaction: Transaction, result: Result
    ) -> None:
        transaction.publish(result)
        self._set_root(transaction.root, result)
        ReportBuilder(result, self._root.run_id).write_report(executor)

    def _make_edit(self, add_steps: Callable[[Editor], None]) -> list[str]:
        editor, executor = None, create_executor(self._store)
        try:
            with self._open_for_change() as transaction, executor.cluster:
                editor = Editor(self._result)
                add_steps(editor)
                self._publish_result(executor, transaction, editor.commit())
        except KeyboardInterrupt:
            self._reload_result()
            if editor and _get_edit_keys(editor.result) != editor.edit_keys == _get_edit_keys(
                self._result
            ):
                raise EditSavedInterrupt(*editor.messages) from None
            raise
        return editor.messages

    def _find_row(self, image: Location) -> int:
        return int(
            self._result.columns.rows[ImageFinder.from_result(self._result).find_image(image)]
        )

    def _predict_sources(
        self, sources: object, workers: int | None, scheduler: str | None, progress: bool
    ) -> Prediction:
        executor = create_executor(self._store, workers, scheduler, progress)
        with executor.cluster:
            prediction = predict_categories(executor, self._result, sources)
        for path, reason in prediction.skip_reasons.items():
            warnings.warn(f"skipped {path!r}: {reason}", stacklevel=4)
        return prediction


def _get_edit_keys(result: Result) -> list[str]:
    return list(result.manifest.inputs.user_tables.edits)


def _create_data_frame(table: OutputTable) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(table)
