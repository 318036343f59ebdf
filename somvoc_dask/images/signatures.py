"""File format identification from the leading bytes."""

import re

from ..errors import BadImageError, SkipCode

JPEG_SIGNATURE = b"\xff\xd8\xff"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_END_CHUNK = b"\0\0\0\0IEND\xaeB`\x82"
_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_HEADER_BYTE_COUNT = 1024

_SUPPORTED_FORMATS = {
    "JPEG": rb"\xff\xd8",
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF....WEBP",
    "AVIF": rb"....ftypavi[fs]",
    "HEIC": rb"....ftyp(he[iv][cxms]|m[is]f1)",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM....\0\0\0\0",
    "PNM": rb"P[1-7Ff]\s",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "ICO": rb"\0\0\x01\0[^\0]\0",
    "ICNS": rb"icns",
    "PSD": rb"8BPS",
    "QOI": rb"qoif",
    "PCX": rb"\x0a[\0\x02-\x05]\x01[\x01\x02\x04\x08]",
    "DDS": rb"DDS \x7c",
    "SGI": rb"\x01\xda[\0\x01][\x01\x02]",
    "Radiance HDR": rb"#\?R(ADIANCE|GBE)",
}
_UNSUPPORTED_FORMATS = {
    "JPEG XL": rb"\xff\x0a|....JXL ",
    "JPEG XR": rb"II\xbc",
    "OpenEXR": rb"v/1\x01",
    "DICOM": rb".{128}DICM",
    "FITS": rb"SIMPLE  =",
    "SVG": rb"(\xef\xbb\xbf)?\s*(<\?xml.*?|<!--.*?)?<(!DOCTYPE )?svg\b",
    "PDF": rb"%PDF-",
    "PostScript": rb"%!PS|\xc5\xd0\xd3\xc6",
    "XCF": rb"gimp xcf",
    "Windows metafile": rb"\xd7\xcd\xc6\x9a|\x01\0\0\0.{36} EMF",
    "Windows cursor": rb"\0\0\x02\0[^\0]\0",
    "KTX": rb"\xabKTX",
    "BPG": rb"BPG\xfb",
    "Sun raster": rb"\x59\xa6\x6a\x95",
    "XPM": rb"/\* XPM \*/",
    "XBM": rb"#define \S*width \d",
    "camera raw": rb"....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0|\0MRM|FOVb|II.{4}HEAPCCDR",
}


def is_tiff(content: bytes) -> bool:
    return content.startswith(_TIFF_SIGNATURES)


def build_unidentified_file_error(content: bytes) -> BadImageError:
    """Return the error for `content` whose header no decoder accepts."""
    if format_name := _match_format(content, _UNSUPPORTED_FORMATS):
        message = f"{format_name}, which is not read; convert it to JPEG or PNG"
        return BadImageError(SkipCode.UNSUPPORTED, message)
    if format_name := _match_format(content, _SUPPORTED_FORMATS):
        message = f"damaged or truncated {format_name}, or an unsupported variant of that format"
        return BadImageError(SkipCode.DAMAGED, message)
    return BadImageError(SkipCode.UNKNOWN_FORMAT, "not an image in a known format")


def _match_format(content: bytes, patterns: dict[str, bytes]) -> str | None:
    header = content[:_HEADER_BYTE_COUNT]
    return next(
        (name for name, pattern in patterns.items() if re.match(pattern, header, re.DOTALL)), None
    )
