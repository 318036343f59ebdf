"""Each image's true class, from its directory or from a table. No label affects a fit."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..errors import SomvocError
from ..io.paths import Location, normalise_text
from ..io.tabular import read_columns
from ..storage.result import Result
from .image_lookup import ImageFinder
from .prediction import Prediction

_MAX_LISTED_PATHS = 3


def get_labels(
    result: Result, label_file: Location | None, unseen: Prediction | None = None
) -> np.ndarray:
    """Return a label for each image of `result`, and then for each of `unseen`."""
    files, rows = result.catalogue.files, result.columns.rows
    paths, relative_paths = files.format_paths(rows), files.table.names[rows].tolist()
    skipped_paths = list(result.catalogue.get_skip_reasons())
    if unseen:
        paths += unseen.table["path"]
        relative_paths += unseen.relative_paths
        skipped_paths += unseen.skip_reasons
    if label_file is None:
        return _get_directory_labels(paths, relative_paths)
    labels = read_label_file(ImageFinder(paths, relative_paths, skipped_paths), label_file)
    if unlabelled := [path for index, path in enumerate(paths) if index not in labels]:
        raise SomvocError(
            f"{label_file} has no label for {_format_paths(unlabelled)}; add a row for each"
        )
    return np.array([labels[index] for index in range(len(paths))])


def read_examples(result: Result, examples: Location | Mapping[Location, str]) -> dict[int, str]:
    """Return the label of each image that `examples` names, by image index."""
    finder = ImageFinder.from_result(result)
    if isinstance(examples, Mapping):
        return {
            finder.find_image(path): normalise_text(str(label)) for path, label in examples.items()
        }
    return read_label_file(finder, examples)


def _get_directory_labels(paths: list[str], relative_paths: list[str]) -> np.ndarray:
    # An image that lies directly in a source has that source as its label.
    labels = [
        relative_path.rpartition("!/")[2].rpartition("/")[0] or path.rpartition("/")[0]
        for path, relative_path in zip(paths, relative_paths, strict=True)
    ]
    if len(set(labels)) == 1:
        raise SomvocError(
            "all images lie in one directory, so directories give no labels; "
            "pass --labels with a table of path,label"
        )
    return np.array(labels)


def read_label_file(finder: ImageFinder, label_file: Location) -> dict[int, str]:
    """Return the label of each image that `label_file` names. It may also name skipped files."""
    labels: dict[int, str] = {}
    paths_by_problem: dict[str, list[str]] = defaultdict(list)
    for path, label in read_columns(
        str(label_file), Path(label_file).read_bytes(), ("path", "label")
    ):
        label, matches = normalise_text(label), finder.find_matches(path)
        if len(matches) > 1:
            paths_by_problem["a name that several images have"].append(path)
        elif not matches and not finder.is_skipped(path):
            paths_by_problem["images not in the run"].append(path)
        elif matches and label and labels.setdefault(matches[0], label) != label:
            paths_by_problem["an image twice, with different labels"].append(path)
    if paths_by_problem:
        problems = "; and ".join(
            f"{problem}: {_format_paths(paths)}" for problem, paths in paths_by_problem.items()
        )
        raise SomvocError(
            f"{label_file} lists {problems}. Name each image once, by its absolute path or its "
            "path within the source"
        )
    return labels


def _format_paths(paths: list[str]) -> str:
    omitted_count = len(paths) - _MAX_LISTED_PATHS
    remainder = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(map(repr, paths[:_MAX_LISTED_PATHS])) + remainder
