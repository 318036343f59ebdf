"""The pages of a TIFF file, as distinct from its overviews, thumbnails and masks."""

import io
from collections.abc import Iterator
from contextlib import suppress

from tifffile import TiffFile, TiffPage

_SUBFILE_TYPE_TAG = 255
_REDUCED_SUBFILE_TYPE = 2


def open_tiff(content: bytes) -> TiffFile:
    # These vendor modes replace pages with frames, which have no tags.
    return TiffFile(io.BytesIO(content), is_lsm=False, is_ndpi=False, is_scanimage=False)


def iterate_pages(tiff_file: TiffFile) -> Iterator[TiffPage]:
    """Yield each full-resolution image, up to the first damaged or repeated directory."""
    visited_offsets = set()
    previous_page = None
    # tifffile raises many exception types on a damaged directory.
    with suppress(Exception):
        for directory in tiff_file.pages:
            if directory.offset in visited_offsets:
                return
            visited_offsets.add(directory.offset)
            page = directory.aspage()
            if not _is_auxiliary(page, previous_page):
                previous_page = page
                yield page


def count_unread_pages(content: bytes) -> int:
    """Return the number of full-resolution images in the TIFF `content`, less the decoded one."""
    page_count = 1
    with suppress(Exception), open_tiff(content) as tiff_file:
        page_count = sum(page.imagedepth for page in iterate_pages(tiff_file))
        if page_count == 1 and tiff_file.imagej_metadata:
            # ImageJ can store a whole stack behind one directory.
            stack_size = int(tiff_file.imagej_metadata.get("images", 1))
            page_count = min(stack_size, len(content) // tiff_file.pages.first.nbytes)
    return max(0, page_count - 1)


def _is_auxiliary(page: TiffPage, previous_page: TiffPage | None) -> bool:
    if page.is_reduced or page.is_mask or not page.size:
        return True
    if page.tags.valueof(_SUBFILE_TYPE_TAG) == _REDUCED_SUBFILE_TYPE:
        return True
    # Slide scanners do not flag the pyramid levels that follow a tiled image.
    if previous_page is None or not previous_page.is_tiled:
        return False
    scale = page.imagewidth / previous_page.imagewidth
    return scale < 0.6 and abs(page.imagelength - scale * previous_page.imagelength) <= 2
