"""Reproduce the paper's Table 1 and Figures 2 and 3 from Caltech-101."""

from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

import somvoc_dask as sv

from ..reporting import Results, Row, Table
from ..support.browser import save_plot_image
from ..support.datasets import link_images, list_images, make_scratch_directory, sample_classes
from ..support.feature_cache import start_caching_client
from ..support.measurement import time_call

METHOD_OPTIONS = {
    "preset, k-means words": {"preset": "paper", "codebook": "kmeans"},
    "preset, SOM words": {"preset": "paper", "codebook": "som"},
    "dense": {"features": "dense"},
    "default": {},
}
# The methods whose row label differs from their name in plots and file names.
ROW_LABELS = {"dense": "`dense`", "default": "the default"}

TABLE_1_CLASSES = "airplanes", "Motorbikes", "Faces", "car_side"
TABLE_1_CATEGORY_COUNT = 20
TABLE_1_MAPS = {"preset, k-means words": "30x1", "preset, SOM words": "20x1"}
TABLE_1_PAPER_SCORES = {"preset, k-means words": 74.3, "preset, SOM words": 75.1}
TABLE_1_SVM_SCORE = 96.1
# By class count.
FIGURE_3_MAPS = {5: "1x7", 10: "1x13", 20: "3x17", 50: "9x19", 101: "17x19"}
FIGURE_3_PAPER_SCORES = {5: 31.3, 10: 18.13, 20: 15.1, 50: 10.1, 101: 7.9}

TABLE_1 = Table("paper-table-1", ["", "categories", "paper", "here"], page="paper.md")
FIGURE_3 = Table("paper-figure-3", ["classes", *map(str, FIGURE_3_MAPS)], page="paper.md")

# The score of each draw, by method and class count.
type ScoreCurves = dict[str, dict[int, list[float]]]


def run_method(
    method: str, source: Path, store: Path, seed: int, category_count: int, map_shape: str | None
) -> sv.Run:
    """Categorise `source`. The preset uses `map_shape`, and other methods `category_count`."""
    options = METHOD_OPTIONS[method]
    size_option = {"map": map_shape} if "preset" in options else {"categories": category_count}
    return sv.categorise(source, store, seed=seed, progress=False, **options, **size_option)


def format_mean_and_deviation(scores: Sequence[float]) -> str:
    return f"{np.mean(scores):.1f} ± {np.std(scores):.1f}"


def select_classes(paths: Sequence[Path], class_names: Collection[str]) -> list[Path]:
    """Return the members of `paths` whose directory is one of `class_names`."""
    return [path for path in paths if path.parent.name in class_names]


def score_table_1(paths: Sequence[Path], draw_count: int) -> dict[str, list[float]]:
    """Return each method's class accuracy on the held-out half of each draw."""
    paths, scores = select_classes(paths, TABLE_1_CLASSES), defaultdict(list)
    for seed in range(draw_count):
        halves = np.array_split(np.random.default_rng(seed).permutation(paths), 2)
        with make_scratch_directory() as scratch:
            training, held_out = (
                link_images(sorted(half), scratch / str(index)) for index, half in enumerate(halves)
            )
            for method in METHOD_OPTIONS:
                store, map_shape = scratch / method, TABLE_1_MAPS.get(method)
                run = run_method(method, training, store, seed, TABLE_1_CATEGORY_COUNT, map_shape)
                evaluation = run.evaluate(unseen=held_out, progress=False)
                scores[method].append(evaluation["class_accuracy"])
    return scores


def build_table_1_rows(scores: dict[str, list[float]]) -> list[Row]:
    """Return the rows of Table 1, with the paper's figures beside `scores`."""
    cells = {method: format_mean_and_deviation(values) for method, values in scores.items()}
    return [
        *(
            (method, f"{shape.replace('x', '×')} map", TABLE_1_PAPER_SCORES[method], cells[method])
            for method, shape in TABLE_1_MAPS.items()
        ),
        ("a supervised SVM", "", TABLE_1_SVM_SCORE, ""),
        *(
            (label, TABLE_1_CATEGORY_COUNT, "", cells[method])
            for method, label in ROW_LABELS.items()
        ),
    ]


def save_figure_2(paths: Sequence[Path], output_directory: Path) -> None:
    """Save each method's hit maps of three classes on a 5×5 map."""
    sample = [path for name in TABLE_1_CLASSES[1:] for path in select_classes(paths, [name])[:120]]
    with make_scratch_directory() as scratch:
        source = link_images(sample, scratch / "images")
        for method, options in METHOD_OPTIONS.items():
            run = sv.categorise(source, scratch / method, map="5x5", progress=False, **options)
            stem = "-".join(["hits", *method.replace(",", "").lower().split()])
            save_plot_image(run.plot_hits(), output_directory / f"{stem}.png", 920, 290)


def score_figure_3(paths: Sequence[Path], draw_count: int) -> ScoreCurves:
    """Return each method's Sivic scores on 30 images from each of a growing number of classes."""
    curves = {method: defaultdict(list) for method in METHOD_OPTIONS}
    for class_count, map_shape in FIGURE_3_MAPS.items():
        for seed in range(draw_count):
            with make_scratch_directory() as scratch:
                sample = sample_classes(paths, [30] * class_count, seed)
                source = link_images(sample, scratch / "images")
                for method in METHOD_OPTIONS:
                    run = run_method(method, source, scratch / method, seed, class_count, map_shape)
                    curves[method][class_count].append(run.evaluate()["sivic"])
    return curves


def build_figure_3_rows(curves: ScoreCurves) -> list[Row]:
    """Return the rows of Figure 3's table, with the paper's figures above `curves`."""
    return [
        ("the paper's map", *(shape.replace("x", "×") for shape in FIGURE_3_MAPS.values())),
        ("the paper", *FIGURE_3_PAPER_SCORES.values()),
        *(
            (ROW_LABELS.get(method, method), *map(format_mean_and_deviation, curve.values()))
            for method, curve in curves.items()
        ),
    ]


def extract_opencv_sift(path: Path) -> NDArray[np.float32] | None:
    """Return the SIFT descriptors of `path`, from OpenCV alone on one thread."""
    cv2.setNumThreads(1)
    return cv2.SIFT_create().detectAndCompute(cv2.imread(str(path), 0), None)[1]


def compare_extraction_rates(paths: Sequence[Path]) -> str:
    """Return a sentence on the preset's extraction rate and OpenCV's, each on two processes."""
    with Pool(2) as pool:
        seconds = time_call(partial(pool.map, extract_opencv_sift, paths, chunksize=16))
    opencv_rate = len(paths) / seconds
    with make_scratch_directory() as scratch:
        source = link_images(paths, scratch / "images")
        run = sv.categorise(
            source, scratch / "run", preset="paper", keep_keypoints=True, workers=2, progress=False
        )
        rate = len(paths) / run.info()["seconds"]["extract"]
    return (
        f"Extraction: {rate:.0f} images a second, "
        f"{rate / opencv_rate:.0%} of bare OpenCV's {opencv_rate:.0f}."
    )


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("caltech", type=Path, help="the Caltech-101 directory")
    parser.add_argument("--draws", type=int, default=3, help="random samples for each score")
    parser.add_argument("--cache", type=Path, help="a directory for the features")
    parser.add_argument(
        "--pictures", type=Path, default=Path("pictures"), help="a directory for the figures"
    )
    parser.add_argument("--only", choices=["scores", "speed"])


def run_benchmark(arguments: Namespace) -> Results:
    paths = list_images(arguments.caltech)
    if arguments.only != "scores":
        yield compare_extraction_rates(paths[::6])
    if arguments.only == "speed":
        return
    with make_scratch_directory() as scratch, start_caching_client(arguments.cache or scratch):
        yield TABLE_1.with_rows(build_table_1_rows(score_table_1(paths, arguments.draws)))
        save_figure_2(paths, arguments.pictures)
        curves = score_figure_3(paths, arguments.draws)
        yield FIGURE_3.with_rows(build_figure_3_rows(curves))
        plot = sv.plot_scores({"the paper": FIGURE_3_PAPER_SCORES, **curves})
        save_plot_image(plot, arguments.pictures / "classes.png", 790, 410)
