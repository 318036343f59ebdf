"""Duplicates: what is grouped, which file is the best, and originals that are unavailable."""

import io
import os
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import categorise_dense, get_table_times, hash_files
from PIL import Image, ImageDraw, ImageFont, ImageOps

import somvoc_dask as sv
from somvoc_dask.duplicates import grouping
from somvoc_dask.io.file_reading import FileReference
from somvoc_dask.pipeline.stages import duplicate_detection, duplicate_verification
from somvoc_dask.storage.root import load_root, save_root
from somvoc_dask.storage.schema import Array
from somvoc_dask.storage.tables import TableStore


def make_photo(seed, size=(320, 240)):
    """Return noise with the falling spectrum of a photograph."""
    rng = np.random.default_rng(seed)
    pixels = np.full((size[1], size[0], 3), 128.0)
    for cell_side, amplitude in ((64, 22), (16, 14), (4, 9), (2, 5), (1, 4)):
        shape = size[1] // cell_side + 1, size[0] // cell_side + 1
        noise = rng.normal(size=(*shape, 1)) + (cell_side > 4) * rng.normal(size=(*shape, 3))
        pixels += amplitude * cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def make_document(total="1034", text="Invoice line", colour="black"):
    image = Image.new("RGB", (1280, 720), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    for line in range(24):
        content = f"{text} {line}, which amounts to {total if line == 3 else 250} in all"
        draw.text((40, 30 + 26 * line), content, colour, font)
    return image


def encode_image(image, image_format="JPEG", **options):
    pillow_heif.register_heif_opener()
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def decode_content(content):
    return Image.open(io.BytesIO(content)).convert("RGB")


def scale_image(image, factor, resample=Image.Resampling.LANCZOS):
    return image.resize((round(image.width * factor), round(image.height * factor)), resample)


def group_contents(directory, file_contents, pairs=None):
    """Return the index of each file's best copy. By default consecutive files are candidates."""
    files = []
    for index, content in enumerate(file_contents):
        (directory / str(index)).write_bytes(content)
        files.append([(FileReference(str(directory / str(index)), len(content)), None)])
    pairs = pairs or [(index, index + 1) for index in range(len(files) - 1)]
    component = grouping.Component(1, list(range(len(files))), files, pairs)
    members = sorted(grouping.group_components([component]), key=lambda member: member.row)
    return [member.best_row for member in members]


def list_groups(run):
    """Return the file names of each group, the best first."""
    table = run.duplicates()
    assert list(table.best) == list(~table.group.duplicated())
    return sorted([Path(path).name for path in group.path] for _, group in table.groupby("group"))


def remove_verified_table(output_directory):
    """Leave only the candidate pairs, as the first release stored them."""
    store = TableStore.from_location(output_directory)
    root = load_root(store)
    store.delete_table(root.published.duplicates.verified)
    duplicates = replace(root.published.duplicates, verified=None)
    save_root(store, replace(root, published=replace(root.published, duplicates=duplicates)))


@pytest.fixture
def collection(tmp_path):
    """Six pictures, a reduced copy of the first, and a variant of the second."""
    directory = tmp_path / "collection"
    directory.mkdir()
    for seed in range(6):
        make_photo(seed).save(directory / f"{seed}.jpg", quality=90)
    scale_image(make_photo(0), 0.6).save(directory / "small.jpg", quality=90)
    variant = make_photo(1)
    variant.paste("black", (150, 100, 156, 106))
    variant.save(directory / "variant.jpg", quality=90)
    return directory


DERIVATIONS = {
    "enlarged": lambda image: encode_image(scale_image(image, 2), quality=95),
    "slightly enlarged": lambda image: encode_image(
        scale_image(image, 1.2, Image.Resampling.BICUBIC), "PNG"
    ),
    "enlarged by repetition": lambda image: encode_image(
        scale_image(image, 3, Image.Resampling.NEAREST), "PNG"
    ),
    "reduced and enlarged": lambda image: encode_image(
        scale_image(scale_image(image, 0.7), 2.5), quality=95
    ),
    "reduced": lambda image: encode_image(scale_image(image, 0.8), "PNG"),
    "padded": lambda image: encode_image(ImageOps.expand(image, 9, "white"), quality=98),
    "padded losslessly": lambda image: encode_image(ImageOps.expand(image, (0, 7), "grey"), "PNG"),
    "cropped": lambda image: encode_image(image.crop((9, 5, 310, 231)), "PNG"),
    "cropped and enlarged": lambda image: encode_image(
        scale_image(image.crop((9, 5, 310, 231)), 1.5), "PNG"
    ),
    "lower quality": lambda image: encode_image(image, quality=40),
    "higher quality": lambda image: encode_image(image, quality=97),
    "highest quality": lambda image: encode_image(image, quality=100),
    "lossless": lambda image: encode_image(image, "PNG"),
    "lossless from lower quality": lambda image: encode_image(
        decode_content(encode_image(image, quality=40)), "PNG"
    ),
    "webp": lambda image: encode_image(image, "WEBP", quality=95),
}


@pytest.mark.parametrize("derivation", DERIVATIONS)
def test_original_ranks_above_derived_copy(derivation, tmp_path):
    original = encode_image(make_photo(0), quality=85)
    derived = DERIVATIONS[derivation](decode_content(original))
    assert group_contents(tmp_path, [derived, original]) == [1, 1]
    assert group_contents(tmp_path, [original, derived]) == [0, 0]


@pytest.mark.parametrize("image_format", ["HEIF", "AVIF", "WEBP", "PNG"])
@pytest.mark.parametrize("quality", [75, 95, 100])
def test_source_ranks_above_exported_jpeg(image_format, quality, tmp_path):
    source = encode_image(make_photo(0), image_format, quality=60)
    export = encode_image(decode_content(source), quality=quality)
    assert group_contents(tmp_path, [export, source]) == [1, 1]


def test_smooth_original_ranks_above_reduced_copy(tmp_path):
    original = scale_image(make_photo(0), 4)
    file_contents = [
        encode_image(scale_image(original, 0.5), quality=80),
        encode_image(original, quality=90),
    ]
    assert group_contents(tmp_path, file_contents) == [1, 1]


def test_enlargement_is_detected_above_the_verification_resolution(tmp_path, monkeypatch):
    monkeypatch.setattr(grouping, "_VERIFICATION_SIDE", 60)
    original = make_photo(0)
    file_contents = [
        encode_image(image, quality=92) for image in (scale_image(original, 1.5), original)
    ]
    assert group_contents(tmp_path, file_contents) == [1, 1]


@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
def test_documents_that_differ_in_one_digit_are_not_grouped(image_format, tmp_path):
    images = make_document("1034"), make_document("1084"), scale_image(make_document("1084"), 0.7)
    file_contents = [encode_image(image, image_format) for image in images]
    assert group_contents(tmp_path, file_contents) == [0, 1, 1]


def test_documents_with_different_faint_text_are_not_grouped(tmp_path):
    images = [
        make_document(text=text, colour="#c8c8c8") for text in ("Invoice line", "Receipt no.")
    ]
    assert group_contents(tmp_path, [encode_image(image, "PNG") for image in images]) == [0, 1]


def test_burst_frames_with_a_moving_subject_are_not_grouped(tmp_path):
    background, subject, frames = make_photo(0, (660, 500)), make_photo(1, (14, 30)), []
    for index in range(3):
        frames.append(background.crop((3 * index, index, 640 + 3 * index, 480 + index)))
        frames[-1].paste(subject, (200 + 20 * index, 300))
    assert group_contents(tmp_path, [encode_image(frame) for frame in frames]) == [0, 1, 2]


def test_opposite_crops_are_grouped_only_with_their_original(tmp_path):
    original = make_photo(0)
    crops = [
        encode_image(original.crop(box), "PNG") for box in ((0, 0, 300, 240), (20, 0, 320, 240))
    ]
    assert group_contents(tmp_path, crops) == [0, 1]
    pairs = [(0, 1), (1, 2)]
    assert group_contents(tmp_path, [*crops, encode_image(original, "PNG")], pairs) == [2, 2, 2]


def test_copy_of_two_different_pictures_does_not_join_them(tmp_path):
    first, second = make_document("1034"), make_document("1084")
    file_contents = [
        encode_image(image, "PNG") for image in (first, scale_image(first, 0.1), second)
    ]
    assert group_contents(tmp_path, file_contents[1:]) == [1, 1]
    assert group_contents(tmp_path, file_contents) == [0, 0, 2]


def test_comparison_count_is_linear_in_the_copy_count(tmp_path, monkeypatch):
    calls, match_images = [], grouping.match_images
    monkeypatch.setattr(
        grouping, "match_images", lambda *args: calls.append(1) or match_images(*args)
    )
    photo = make_photo(0, (96, 96))
    file_contents = [encode_image(photo, quality=quality) for quality in range(50, 90)]
    assert len(set(group_contents(tmp_path, file_contents))) == 1
    assert len(calls) < 5 * len(file_contents)


def test_links_rank_below_their_targets(collection, tmp_path, output_directory):
    (collection / "00-chain.jpg").symlink_to("00-link.jpg")
    (collection / "00-link.jpg").symlink_to("0.jpg")
    shutil.copy2(collection / "2.jpg", tmp_path / "outside.jpg")
    (collection / "02-outside.jpg").symlink_to(tmp_path / "outside.jpg")
    (collection / "3.jpg").rename(tmp_path / "moved.jpg")
    (collection / "3-b.jpg").symlink_to(tmp_path / "moved.jpg")
    (collection / "3-a.jpg").symlink_to("3-b.jpg")
    assert list_groups(run := categorise_dense(collection, output_directory)) == [
        ["0.jpg", "00-link.jpg", "00-chain.jpg", "small.jpg"],
        ["2.jpg", "02-outside.jpg"],
        ["3-b.jpg", "3-a.jpg"],
    ]
    assert list(run.duplicates().exact[:4]) == [False, True, True, False]


def test_file_under_a_linked_directory_is_not_its_own_duplicate(
    collection, tmp_path, output_directory
):
    (tmp_path / "album").symlink_to(collection)
    paths = [*(tmp_path / "album").iterdir(), *collection.iterdir()]
    (tmp_path / "list.txt").write_text("\n".join(map(str, paths)))
    run = categorise_dense(tmp_path / "list.txt", output_directory)
    assert run.info()["images"] == 16
    assert list(run.duplicates().path) == [
        str(collection / name) for name in ("0.jpg", "small.jpg")
    ]


def test_archive_members_are_verified(collection, tmp_path, output_directory):
    with tarfile.open(tmp_path / "images.tar.gz", "w:gz") as archive:
        archive.add(collection, "images")
    assert list_groups(categorise_dense(tmp_path / "images.tar.gz", output_directory)) == [
        ["0.jpg", "small.jpg"]
    ]


def test_files_that_changed_after_the_run_are_not_listed(collection, output_directory):
    shutil.copy(collection / "small.jpg", collection / "small2.jpg")
    run = categorise_dense(collection, output_directory)
    os.utime(collection / "0.jpg", (1, 1))
    assert list_groups(run) == [["0.jpg", "small.jpg", "small2.jpg"]]
    make_photo(9).save(collection / "0.jpg")
    assert list_groups(run) == [["small.jpg", "small2.jpg"]]
    (collection / "small.jpg").unlink()
    assert list_groups(run) == []


def test_unavailable_original_is_verified_by_the_next_run(
    collection, output_directory, monkeypatch
):
    verify_components, content = (
        duplicate_detection.verify_components,
        (collection / "0.jpg").read_bytes(),
    )

    def verify_with_replaced_file(*arguments):
        status = (collection / "0.jpg").stat()
        (collection / "0.jpg").write_bytes(encode_image(make_photo(0), quality=80))
        table_key = verify_components(*arguments)
        (collection / "0.jpg").write_bytes(content)
        os.utime(collection / "0.jpg", ns=(status.st_atime_ns, status.st_mtime_ns))
        return table_key

    with monkeypatch.context() as patch:
        patch.setattr(duplicate_detection, "verify_components", verify_with_replaced_file)
        assert list_groups(categorise_dense(collection, output_directory)) == []
    assert list_groups(categorise_dense(collection, output_directory)) == [["0.jpg", "small.jpg"]]


def test_add_reuses_results_whose_originals_are_unavailable(collection, tmp_path, output_directory):
    run = categorise_dense(collection, output_directory)
    collection.rename(tmp_path / "offline")
    scale_image(make_photo(2), 0.7).save(tmp_path / "late.png")
    run = run.add(tmp_path / "late.png")
    assert list_groups(run) == [["0.jpg", "small.jpg"]]
    (tmp_path / "offline").rename(collection)
    assert list_groups(sv.categorise([], output_directory)) == [
        ["0.jpg", "small.jpg"],
        ["2.jpg", "late.png"],
    ]


def test_store_with_only_candidate_pairs_is_verified_on_demand(
    collection, tmp_path, output_directory
):
    categorise_dense(collection, output_directory)
    remove_verified_table(output_directory)
    store = TableStore.from_location(output_directory)
    candidate_keys = load_root(store).published.duplicates.candidates
    assert sum(len(store.read_array(key, Array.CANDIDATE_PAIR)) for key in candidate_keys) == 2
    stored_contents, run = hash_files(output_directory), sv.open_run(output_directory)
    assert list_groups(run) == [["0.jpg", "small.jpg"]]
    assert hash_files(output_directory) == stored_contents
    run.rename(int(run.dataset.category[0]), "renamed")
    scale_image(make_photo(2), 2).save(tmp_path / "large.png")
    expected = [["0.jpg", "small.jpg"], ["2.jpg", "large.png"]]
    assert list_groups(run.add(tmp_path / "large.png")) == expected


def test_unchanged_rerun_verifies_nothing(collection, output_directory, monkeypatch):
    categorise_dense(collection, output_directory)
    previous_tables = get_table_times(output_directory)
    monkeypatch.setattr(duplicate_verification, "group_components", lambda components: 1 / 0)
    assert list_groups(categorise_dense(collection, output_directory)) == [["0.jpg", "small.jpg"]]
    assert get_table_times(output_directory) == previous_tables


def test_equal_vectors_are_duplicates_only_if_their_files_are(collection, tmp_path):
    shutil.copy(collection / "4.jpg", collection / "exact.jpg")
    names = [*(f"{seed}.jpg" for seed in range(6)), "small.jpg", "exact.jpg", "missing.jpg"]
    vectors = np.random.default_rng(0).normal(size=(6, 16))[[0, 1, 2, 2, 4, 5, 0, 4, 5]]
    run = sv.categorise(vectors, tmp_path / "paths", paths=[collection / name for name in names])
    assert list_groups(run) == [["0.jpg", "small.jpg"], ["4.jpg", "exact.jpg"]]
    assert list(run.duplicates().exact) == [False, False, False, True]
    expected = [["0", "6"], ["2", "3"], ["4", "7"], ["5", "8"]]
    assert list_groups(sv.categorise(vectors, tmp_path / "bare")) == expected


@pytest.mark.parametrize("orientation", [1, 6])
def test_sparse_nodata_is_no_difference_but_a_changed_patch_is(
    collection, output_directory, orientation
):
    pixels = np.array(make_photo(9).convert("L"))
    pixels[100:108, 60:68] = 0
    pixels[102:106, 62:66] = 255
    Image.fromarray(pixels).save(collection / "reference.png")
    for name, value in (("nodata.tif", -9999), ("changed.tif", 0)):
        values = pixels / np.float32(255)
        values[102:106, 62:66] = value
        if value == 0:
            values[200:206, 200:206] = values[200:206, 200:206] < 0.5
        stored = np.rot90(values) if orientation == 6 else values
        tifffile.imwrite(collection / name, stored, extratags=[(274, "H", 1, orientation)])
    groups = list_groups(categorise_dense(collection, output_directory))
    assert ["nodata.tif", "reference.png"] in map(sorted, groups)
