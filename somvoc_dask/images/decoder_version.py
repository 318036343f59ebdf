"""Detecting files that the current decoder may read differently from the previous version."""

from .container_repair import has_damaged_png_chunk
from .signatures import PNG_SIGNATURE, is_tiff

DECODER_VERSION = 2


def may_decode_differently(content: bytes) -> bool:
    """Return whether version 1 may have given other pixels for `content`, or left pages uncounted.

    Nothing is decoded. There are false positives, such as ordinary TIFFs and sRGB profiles.
    """
    if content.startswith(PNG_SIGNATURE):
        # Version 1 read some damaged PNGs without their orientation or their low 8 bits.
        return b"iCCP" in content or has_damaged_png_chunk(content)
    # Every ICC header contains "acsp", and only PNG compresses its profile.
    return is_tiff(content) or b"acsp" in content
