"""Reading and hashing files."""

import pytest

from somvoc_dask.errors import BadImageError, SkipCode
from somvoc_dask.io.archives import BROKEN_LINK_OFFSET, SPARSE_MEMBER_OFFSET, ZIP_MEMBER_OFFSET
from somvoc_dask.io.file_reading import (
    MAX_FILE_BYTES,
    UNREADABLE_PREFIX,
    FileReference,
    compute_digest,
    iterate_content_batches,
    read_file_bytes,
)


@pytest.mark.parametrize(
    ("file", "expected_code"),
    [
        (FileReference("absent.jpg"), SkipCode.UNREADABLE),
        (FileReference("large.jpg", size=MAX_FILE_BYTES + 1), SkipCode.TOO_LARGE),
        (FileReference("a.tar!/0.jpg", offset=BROKEN_LINK_OFFSET), SkipCode.BROKEN_LINK),
        (FileReference("a.tar!/0.jpg", offset=SPARSE_MEMBER_OFFSET), SkipCode.UNSUPPORTED),
        (FileReference("damaged.zip!/0.jpg", offset=ZIP_MEMBER_OFFSET), SkipCode.DAMAGED),
    ],
)
def test_read_file_bytes_raises_with_a_skip_code(tmp_path, file, expected_code):
    (tmp_path / "damaged.zip").write_bytes(b"not a zip")
    with pytest.raises(BadImageError) as caught:
        read_file_bytes(file._replace(path=f"{tmp_path}/{file.path}"))
    assert caught.value.code is expected_code
    assert str(caught.value).startswith(UNREADABLE_PREFIX) == (expected_code is SkipCode.UNREADABLE)


def test_content_batches_are_bounded_and_ordered(tmp_path):
    expected = [b"%d" % index for index in range(130)]
    for index, content in enumerate(expected):
        (tmp_path / str(index)).write_bytes(content)
    files = [FileReference(f"{tmp_path}/{index}") for index in range(130)]
    assert list(iterate_content_batches(files)) == [expected[:128], expected[128:]]


def test_compute_digest_is_a_sha256_prefix():
    assert compute_digest(b"abc").tobytes().hex() == "ba7816bf8f01cfea414140de5dae2223"
