import shutil
from pathlib import Path

import pytest
from helpers import LARGE_RUN_OPTIONS, get_column_by_path, run_somvoc
from hypothesis import settings

import somvoc_dask as sv
from somvoc_dask.features.dense_sift import DenseSiftExtractor
from somvoc_dask.images.generate import generate

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    data_directory = Path(__file__).parents[2] / "shared" / "data"
    if not data_directory.is_dir():
        pytest.skip("the external data sets are absent")
    return data_directory


@pytest.fixture(scope="session")
def small_collection(tmp_path_factory):
    """Return a directory of 80 images in 4 classes. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("small")
    generate(directory, 80, 4)
    return directory


@pytest.fixture(scope="session")
def large_collection(tmp_path_factory):
    """Return more images than the codebook samples, in too many classes to separate exactly."""
    directory = tmp_path_factory.mktemp("large")
    generate(directory, 2400, 300, side=64)
    return directory


@pytest.fixture(scope="session")
def expected_categories(large_collection, tmp_path_factory):
    store_directory = tmp_path_factory.mktemp("expected") / "run"
    run_somvoc("run", large_collection, "-o", store_directory, *LARGE_RUN_OPTIONS, "--workers", 1)
    return get_column_by_path(store_directory)


@pytest.fixture
def image_directory(small_collection, tmp_path):
    """Return a copy of `small_collection` that a test may modify."""
    return Path(shutil.copytree(small_collection, tmp_path / "photos"))


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out.somvoc"


@pytest.fixture(scope="session")
def completed_run(small_collection, tmp_path_factory):
    """Return a run on `small_collection`. Tests must not modify it."""
    store_directory = tmp_path_factory.mktemp("completed") / "run.somvoc"
    return sv.categorise(small_collection, store_directory, features="dense", categories=4)


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """Yield an offline browser page, and fail the test on any console error."""
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 800})
    browser_page, errors = context.new_page(), []
    browser_page.set_default_timeout(10_000)
    browser_page.on(
        "console", lambda message: message.type == "error" and errors.append(message.text)
    )
    browser_page.on("pageerror", lambda error: errors.append(str(error)))
    yield browser_page
    context.close()
    assert errors == []


@pytest.fixture
def extraction_count(monkeypatch):
    """Return a function that counts the images that `dense` has extracted in this process."""
    batch_sizes, extract_batch = [], DenseSiftExtractor.extract_batch

    def record_batch_size(extractor, images):
        batch_sizes.append(len(images))
        return extract_batch(extractor, images)

    monkeypatch.setattr(DenseSiftExtractor, "extract_batch", record_batch_size)
    return lambda: sum(batch_sizes)
