"""Links, concatenation, names and damage in archives."""

import gzip
import io
import tarfile
import zipfile

import pytest
from helpers import categorise_dense

from somvoc_dask.errors import BadImageError
from somvoc_dask.io.file_reading import FileReference, iterate_file_contents
from somvoc_dask.io.paths import expand_shard_ranges, join_source_path
from somvoc_dask.io.source_listing import list_source


def build_tar(members):
    """Each value of `members` is a file's bytes, or a link's type and target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, value in members.items():
            header = tarfile.TarInfo(name)
            if isinstance(value, bytes):
                header.size = len(value)
                archive.addfile(header, io.BytesIO(value))
            else:
                header.type, header.linkname = value
                archive.addfile(header)
    return buffer.getvalue()


def write_tars(path, *tars):
    path.write_bytes(b"".join(map(gzip.compress, tars) if path.suffix == ".gz" else tars))
    return path


def read_members(source):
    metadata_by_name = list_source(str(source)).files
    files = [
        FileReference(join_source_path(str(source), name), *metadata)
        for name, metadata in metadata_by_name.items()
    ]
    return dict(
        zip(
            (name.rpartition("!/")[2] for name in metadata_by_name),
            iterate_file_contents(files),
            strict=True,
        )
    )


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_tar_links_are_read_through(tmp_path, name):
    links = {
        "b/forward.jpg": (tarfile.SYMTYPE, "../alias/0.jpg"),
        "./a/0.jpg": b"zero",
        "hard.jpg": (tarfile.LNKTYPE, "./a/0.jpg"),
        "chain.jpg": (tarfile.SYMTYPE, "b/forward.jpg"),
        "b/hard_to_symbolic.jpg": (tarfile.LNKTYPE, "b/forward.jpg"),
    }
    broken = {
        "alias": (tarfile.SYMTYPE, "a"),
        "absolute.jpg": (tarfile.SYMTYPE, "/a/0.jpg"),
        "outside.jpg": (tarfile.SYMTYPE, "../a/0.jpg"),
        "cycle.jpg": (tarfile.SYMTYPE, "cycle.jpg"),
        "dangling.jpg": (tarfile.LNKTYPE, "absent.jpg"),
    }
    members = read_members(write_tars(tmp_path / name, build_tar(links | broken)))
    assert [members.pop(path.removeprefix("./")) for path in links] == [b"zero"] * len(links)
    assert members.keys() == broken.keys()
    assert all("a link whose target" in str(error) for error in members.values())


def test_run_names_a_broken_tar_link(small_collection, tmp_path, output_directory):
    members = {path.name: path.read_bytes() for path in small_collection.rglob("*.jpg")}
    members |= {"a.jpg": (tarfile.LNKTYPE, "0000000.jpg"), "b.jpg": (tarfile.SYMTYPE, "absent")}
    archive = write_tars(tmp_path / "a.tar", build_tar(members))
    run = categorise_dense(archive, output_directory, categories=4)
    assert (run.info()["images"], run.stale()) == (81, [])
    assert [skipped_file["path"] for skipped_file in run.info()["skipped"]] == [f"{archive}!/b.jpg"]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_concatenated_tars_are_all_read(tmp_path, name):
    parts = {"0.jpg": b"old", "1.jpg": b"one"}, {}, {"0.jpg": b"new", "2.jpg": b"two"}
    archive = write_tars(tmp_path / name, *map(build_tar, parts))
    assert read_members(archive) == {"0.jpg": b"new", "1.jpg": b"one", "2.jpg": b"two"}
    listing = list_source(str(archive))
    assert (listing.ignored_count, listing.unreachable) == (1, {})
    assert listing.change_times == dict.fromkeys(listing.files, archive.stat().st_ctime_ns)
    write_tars(archive, build_tar(parts[0]), build_tar(parts[2])[:100])
    assert list_source(str(archive)).failed_names == {"!/"}


@pytest.mark.parametrize(
    ("samples", "auxiliary"),
    [
        ("0.jpg 1.jpg", "0.seg.png 0.depth.png"),
        ("0.jpg 1.jpg 2.jpg", "0.hed.png 1.hed.png 2.hed.png"),
        ("a/0.rgb.jpg b/0.seg.png", "a/0.seg.png a/0.instance_mask.png"),
        ("0.left.jpg 0.right.jpg 1.left.jpg 1.right.jpg", "0.disp.png 1.disp.png"),
        ("2024.01.02.jpg 2024.01.03.jpg 2024.jpg", "2024.01.02.seg.png"),
        ("photo.jpg photo.v1.jpg photo.v2.jpg b.jpg b.v1.jpg b.v2.jpg", ""),
        ("cat.0.jpg cat.1.jpg dog.0.jpg dog.1.jpg cat.jpg dog.jpg", ""),
        ("my.mask.jpg my.dog.jpg paris.jpg paris.night.jpg 0.jpg 0.png", ""),
    ],
)
def test_webdataset_auxiliary_members_are_not_samples(tmp_path, samples, auxiliary):
    members = {name: name.encode() for name in f"{samples} {auxiliary}".split()}
    archive = write_tars(tmp_path / "a.tar", build_tar(members))
    assert list(read_members(archive)) == samples.split()
    assert list_source(str(archive)).ignored_count == len(auxiliary.split())
    (tmp_path / "list.txt").write_text("".join(f"a.tar!/{name}\n" for name in members))
    assert read_members(tmp_path / "list.txt") == members


@pytest.mark.parametrize("method", ["DEFLATED", "BZIP2", "LZMA", "ZSTANDARD"])
def test_damaged_zip_member_is_skipped(tmp_path, method):
    content = bytes(range(256)) * 4
    with zipfile.ZipFile(
        path := tmp_path / "a.zip", "w", getattr(zipfile, f"ZIP_{method}")
    ) as zip_file:
        zip_file.writestr("0.jpg", content)
        zip_file.writestr("1.jpg", content)
    damaged = bytearray(path.read_bytes())
    damaged[39:70] = b"\xff" * 31
    path.write_bytes(damaged)
    members = read_members(path)
    assert isinstance(members["0.jpg"], BadImageError)
    assert str(members["0.jpg"]).startswith("damaged")
    assert members["1.jpg"] == content


@pytest.mark.parametrize(("name", "encoding"), [("猫é.jpg", "utf-8"), ("café.jpg", "cp437")])
def test_unflagged_zip_names_are_decoded(tmp_path, name, encoding):
    placeholder = "x" * len(name.encode(encoding))
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as zip_file:
        zip_file.writestr(placeholder, b"zero")
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), name.encode(encoding)))
    assert read_members(path) == {name: b"zero"}


@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tgz", "zip", "TAR"])
def test_ranges_expand_for_every_archive_suffix(tmp_path, suffix):
    assert expand_shard_ranges([f"/{{09..10}}.{suffix}"]) == [f"/09.{suffix}", f"/10.{suffix}"]
    expected = [f"/{path}.{suffix}" for path in ("0/10", "0/9", "1/10", "1/9")]
    assert expand_shard_ranges([f"/{{0..1}}/{{10..9}}.{suffix}"]) == expected
    (literal := tmp_path / f"{{0..1}}.{suffix}").touch()
    assert expand_shard_ranges([str(literal)]) == [str(literal)]
