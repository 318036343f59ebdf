import shutil

import pytest
from helpers import categorise_dense, get_column_by_path, run_somvoc
from playwright.sync_api import expect

import somvoc_dask as sv
from somvoc_dask.images.generate import render_jpeg

HTML_INJECTION = '"><img src=x onerror=console.error(1)><\\script>'


def open_report(page, file):
    page.goto(file.as_uri())
    page.wait_for_selector("#map[data-ready]")
    return page


def click_button(page, name):
    page.get_by_role("button", name=name).first.click()


def test_names_are_rendered_as_text_and_every_tab_opens(page, image_directory, output_directory):
    shutil.copy(image_directory / "kind0000/0000000.jpg", image_directory / f"{HTML_INJECTION}.jpg")
    (image_directory / f"{HTML_INJECTION}.png").write_bytes(b"")
    run = categorise_dense(image_directory, output_directory, categories=4)
    run.rename(
        get_column_by_path(run)[str(image_directory / f"{HTML_INJECTION}.jpg")],
        f"</script>{HTML_INJECTION}",
    )
    open_report(page, output_directory / "report/index.html")
    expect(page.locator("#summary")).to_have_text("81 images in 4 categories")
    click_button(page, HTML_INJECTION)
    expect(page.locator(".thumbnail img[src]")).to_have_count(21)
    click_button(page, "Duplicates 1")
    expect(page.locator(".thumbnail")).to_have_count(2)
    click_button(page, "Skipped 1")
    expect(page.locator("#panel")).to_contain_text(f"{HTML_INJECTION}.pngempty file")
    click_button(page, "Scores")
    expect(page.locator("#panel")).to_contain_text("Sivic")
    page.fill("#search", "ONERROR")
    expect(page.locator("#panel")).to_contain_text("1 category and 1 image")
    page.click(".thumbnail")
    expect(page.locator("dialog dd").first).to_have_text(
        str(image_directory / f"{HTML_INJECTION}.jpg")
    )
    expect(page.locator("#full-image")).to_have_js_property("naturalWidth", 128)
    expect(page.locator("dialog .thumbnail")).to_have_count(8)
    assert HTML_INJECTION not in run._repr_html_()
    assert run._repr_html_().count('<img src="data:') == 32


def test_gallery_pages_list_every_image_by_descending_typicality(
    page, small_collection, output_directory
):
    run = categorise_dense(small_collection, output_directory, categories=1)
    open_report(page, run.report()).click(".category")
    titles = []
    for thumbnail_count in (60, 20):
        expect(page.locator(".thumbnail[title]")).to_have_count(thumbnail_count)
        titles += page.locator(".thumbnail").evaluate_all("nodes => nodes.map(node => node.title)")
        click_button(page, "Next")
    typicality = get_column_by_path(run, "typicality")
    assert titles == sorted(typicality, key=typicality.get, reverse=True)


@pytest.mark.parametrize("width", [1280, 360])
def test_map_pans_zooms_and_opens_image_by_mouse_and_keyboard(page, completed_run, width):
    page.set_viewport_size({"width": width, "height": 800})
    open_report(page, completed_run.report())
    assert page.evaluate("document.documentElement.scrollWidth") == width
    map_bounds, initial_viewport = page.locator("#map").bounding_box(), page.evaluate("viewport")
    page.mouse.move(map_bounds["x"] + 150, map_bounds["y"] + 150)
    page.mouse.down()
    page.mouse.move(map_bounds["x"] + 100, map_bounds["y"] + 150)
    page.mouse.up()
    assert page.evaluate("viewport.x") > initial_viewport["x"]
    for key in "0++++":
        page.keyboard.press(key)
    page.wait_for_function("[...thumbnailCache.values()].some(image => image.naturalWidth)")
    page.evaluate(
        "unit => setViewport(unit % 9 + 0.1, Math.floor(unit / 9) + 0.1)",
        int(completed_run.dataset.unit[7]),
    )
    page.keyboard.press("Enter")
    path = page.inner_text("dialog dd")
    assert get_column_by_path(completed_run, "unit")[path] == completed_run.dataset.unit[7]
    page.keyboard.press("Escape")
    page.keyboard.press("/")
    expect(page.locator("#search")).to_be_focused()


def test_previewed_cut_matches_rerun_with_same_category_count(
    page, small_collection, output_directory
):
    open_report(page, categorise_dense(small_collection, output_directory, categories=4).report())
    click_button(page, "Finer")
    category_count = int(page.inner_text("#cut-command").split()[-1])
    sizes = [int(text.split()[0]) for text in page.locator(".category small").all_inner_texts()]
    assert category_count > 4
    assert (
        sizes
        == list(
            sv.categorise([], output_directory, categories=category_count).info()["sizes"].values()
        )[:24]
    )


def test_edits_saved_from_page_apply_to_run(
    page, small_collection, output_directory, completed_run, tmp_path
):
    open_report(page, categorise_dense(small_collection, output_directory, categories=4).report())
    click_button(page, "#1")
    page.get_by_label("Name", exact=True).fill("stars")
    click_button(page, "Rename")
    click_button(page, "‹ All")
    click_button(page, "#2")
    page.get_by_label("Merge into").fill("stars")
    click_button(page, "Merge")
    click_button(page, "‹ All")
    click_button(page, "#3")
    click_button(page, "Split")
    for action in ("New category", "Move"):
        page.click(".thumbnail")
        page.get_by_label("Move to").fill("4")
        click_button(page, action)
    click_button(page, "Split")
    click_button(page, "Undo")
    expected_categories = page.evaluate("[...imageTable.editedCategory]")
    with page.expect_download() as download:
        click_button(page, "Save 5 edits")
    download.value.save_as(file := tmp_path / "edits.json")
    process = run_somvoc("edit", completed_run.location, "apply", file, status=1)
    assert "another run" in process.stderr
    run_somvoc("edit", output_directory, "apply", file)
    assert list(get_column_by_path(output_directory).values()) == expected_categories
    assert sv.open_run(output_directory).info()["names"] == {1: "stars"}
    assert sv.open_run(output_directory).apply(file) == ["these edits are applied already"]
    assert (
        list(get_column_by_path(output_directory).values()),
        sv.open_run(output_directory).info()["edits"],
    ) == (expected_categories, 1)


def test_reapplying_edits_from_same_page_repeats_no_step(
    page, small_collection, output_directory, tmp_path
):
    run = categorise_dense(small_collection, output_directory, categories=4)
    open_report(page, run.report())
    files = []

    def save_and_apply_edits():
        with page.expect_download() as download:
            click_button(page, "Save")
        files.append(tmp_path / f"edits{len(files)}.json")
        download.value.save_as(files[-1])
        run.apply(files[-1])

    click_button(page, "#1")
    click_button(page, "Split")
    save_and_apply_edits()
    # The run's next new category now differs from the page's.
    run.move("0000000.jpg", None)
    run.undo()
    for action in ("New category", "Move"):
        page.click(".thumbnail")
        page.get_by_label("Move to").fill("5")
        click_button(page, action)
        save_and_apply_edits()
    assert (run.info()["sizes"][6], run.info()["edits"]) == (2, 3)
    click_button(page, "Undo")
    save_and_apply_edits()
    expected = [
        6 if number == 5 else number for number in page.evaluate("[...imageTable.editedCategory]")
    ]
    assert list(get_column_by_path(run).values()) == expected
    for file in (files[0], files[1], files[3]):
        run.apply(file)
    assert list(get_column_by_path(run).values()) == expected


def test_report_of_copied_run_shows_path_of_copy(page, completed_run, tmp_path):
    copied_store = shutil.copytree(completed_run.location, tmp_path / "my copy")
    click_button(open_report(page, copied_store / "report/index.html"), "Finer")
    assert page.inner_text("#cut-command").startswith(f"somvoc run -o '{copied_store}' ")


def test_copied_report_is_self_contained_and_omits_private_data(
    page, image_directory, output_directory, tmp_path
):
    (image_directory / "secret.jpg").write_bytes(render_jpeg(500, 4))
    (image_directory / "broken.jpg").write_bytes(b"")
    categorise_dense(image_directory, output_directory, categories=4)
    (image_directory / "secret.jpg").unlink()
    sv.categorise([], output_directory)
    run_somvoc("report", output_directory, "--to", tmp_path / "copy")
    shutil.rmtree(image_directory)
    shutil.rmtree(output_directory)
    script_bytes = b"".join(file.read_bytes() for file in (tmp_path / "copy").glob("*.js"))
    assert str(tmp_path).encode() not in script_bytes
    assert b"secret" not in script_bytes
    assert script_bytes.count(b'"/9j/') == 80
    open_report(page, tmp_path / "copy/index.html").click(".category")
    page.click(".thumbnail")
    expect(page.locator("dialog dd").first).to_contain_text("photos/kind")
