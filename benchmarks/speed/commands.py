"""Measure the time and peak memory of every command and its Python call, on generated images."""

import sys
import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from somvoc_dask.images.generate import generate, render_jpeg

from ..reporting import Results, Table
from ..support.browser import open_browser_page
from ..support.datasets import make_scratch_directory
from ..support.measurement import ResourceUsage, measure_command, measure_python, measure_somvoc

SEED = 7
# A first run that takes longer than this is not repeated from Python.
MAX_REPEATED_RUN_SECONDS = 60
UNSEEN_IMAGE_COUNT = 100
PAN_STEP_COUNT = 120
DEFAULT_IMAGE_COUNTS = {"dense": [50, 5000, 100_000], "dinov2": [50, 1000]}
# Templates of each command and of its call on the open `run`. {output} is a path that does not
# exist, and {unseen} is a directory of images that are not in the run.
OPERATIONS = {
    "`run` again": ("run -o {store}", "sv.categorise([], '{store}')"),
    "`info`": ("info {store}", "run.info(), run.stale()"),
    "`evaluate`": ("evaluate {store}", "run.evaluate()"),
    "`export --csv`": ("export {store} --csv {output}", "run.to_csv('{output}')"),
    "`export --parquet`": ("export {store} --parquet {output}", "run.to_parquet('{output}')"),
    "`export --folders`": ("export {store} --folders {output}", "run.to_folders('{output}')"),
    "`report --to`": ("report {store} --to {output}", "run.report('{output}')"),
    "`duplicates`": ("duplicates {store}", "run.duplicates()"),
    "`similar`": ("similar {store} {unseen}/0.jpg", "run.similar('{unseen}/0.jpg')"),
    "`predict` 100": ("predict {store} {unseen}", "run.predict('{unseen}')"),
    "another count": (
        "run -o {store} --categories 3",
        "sv.categorise([], '{store}', categories=4)",
    ),
    "`edit`": ("edit {store} rename 0 a", "run.rename(0, 'b')"),
    "`add` 100": ("add {store} {unseen}", "run.add('{unseen}')"),
}
RECORD_FIRST_DRAW_SCRIPT = """
    const drawImage = CanvasRenderingContext2D.prototype.drawImage;
    CanvasRenderingContext2D.prototype.drawImage = function (...args) {
        if (args[0] instanceof HTMLImageElement) window.firstDrawTime ??= performance.now();
        return drawImage.apply(this, args);
    };
"""


def build_columns(image_counts: Mapping[str, Sequence[int]]) -> list[str]:
    """Return the column names for `image_counts`, which is keyed by feature extractor."""
    cases = (f"`{name}`, {count:,}" for name, counts in image_counts.items() for count in counts)
    return ["command / Python", *cases]


TABLE = Table("commands", build_columns(DEFAULT_IMAGE_COUNTS))


def format_usages(*usages: ResourceUsage) -> str:
    """Return a cell with the time of each of `usages` and the peak memory of any process."""
    peak_mb = max(max(usage.main_mb, usage.child_mb) for usage in usages)
    return " / ".join(f"{usage.seconds:.1f}" for usage in usages) + f" s, {peak_mb:,.0f} MB"


def measure_report(store: Path) -> str:
    """Return a cell with the time to the first thumbnail, a zoomed-in pan step, and heap size."""
    with open_browser_page() as page:
        page.add_init_script(RECORD_FIRST_DRAW_SCRIPT)
        page.goto((store / "report/index.html").as_uri())
        first_draw_ms = page.wait_for_function("window.firstDrawTime").json_value()
        page.locator("canvas#map").focus()
        for _ in range(8):
            page.keyboard.press("+")
        start_time = time.perf_counter()
        for step in range(PAN_STEP_COUNT):
            page.keyboard.press(f"Arrow{['Right', 'Down', 'Left', 'Up'][step // 15 % 4]}")
            page.evaluate("new Promise(requestAnimationFrame)")
        step_ms = 1000 * (time.perf_counter() - start_time) / PAN_STEP_COUNT
        heap_bytes = page.evaluate("performance.memory.usedJSHeapSize")
    return f"{first_draw_ms / 1000:.2f} s, {step_ms:.0f} ms a step, {heap_bytes / 1e6:.0f} MB"


def write_unseen_images(directory: Path, first_index: int, class_count: int) -> Path:
    """Write the generated images from `first_index` on into `directory`, and return it."""
    directory.mkdir()
    for offset in range(UNSEEN_IMAGE_COUNT):
        content = render_jpeg(first_index + offset, class_count, SEED)
        (directory / f"{offset}.jpg").write_bytes(content)
    return directory


def measure_column(
    features: str, image_count: int, image_directory: Path, scratch: Path
) -> Iterator[tuple[str, str]]:
    """Yield the label and the cell of each row, for one feature extractor and collection size."""
    class_count, source = max(5, image_count // 200), image_directory / str(image_count)
    generate(source, image_count, class_count, SEED)
    command_images = write_unseen_images(scratch / "unseen0", image_count, class_count)
    call_images = write_unseen_images(
        scratch / "unseen1", image_count + UNSEEN_IMAGE_COUNT, class_count
    )
    store = scratch / "run"
    usages = [measure_somvoc("run", source, "-o", store, "--features", features)]
    if usages[0].seconds < MAX_REPEATED_RUN_SECONDS:
        call = f"sv.categorise('{source}', '{store}2', features='{features}')"
        usages.append(measure_python(call))
    yield "`run`", format_usages(*usages)
    yield "opening the report", measure_report(store)
    for index, (label, (command, call)) in enumerate(OPERATIONS.items()):
        command = command.format(store=store, output=scratch / f"{index}-0", unseen=command_images)
        call = call.format(store=store, output=scratch / f"{index}-1", unseen=call_images)
        command_usage = measure_somvoc(*command.split())
        call_usage = measure_python(f"run = sv.open_run('{store}'); {call}")
        yield label, format_usages(command_usage, call_usage)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, help="where the generated images are kept")
    for features, image_counts in DEFAULT_IMAGE_COUNTS.items():
        parser.add_argument(
            f"--{features}", type=int, nargs="*", default=image_counts, help="image counts"
        )


def run_benchmark(arguments: Namespace) -> Results:
    image_counts = {features: getattr(arguments, features) for features in DEFAULT_IMAGE_COUNTS}
    image_directory, cells_by_label = arguments.directory.absolute(), defaultdict(list)
    for features, counts in image_counts.items():
        for image_count in counts:
            with make_scratch_directory() as scratch:
                for label, cell in measure_column(features, image_count, image_directory, scratch):
                    cells_by_label[label].append(cell)
    rows = [(label, *cells) for label, cells in cells_by_label.items()]
    yield replace(TABLE, columns=build_columns(image_counts), rows=rows)
    help_seconds = min(measure_somvoc("--help").seconds for _ in range(5))
    import_seconds = min(
        measure_command(sys.executable, "-c", "import distributed").seconds for _ in range(5)
    )
    yield f"`somvoc --help`: {help_seconds:.2f} s. Importing `distributed`: {import_seconds:.2f} s."
