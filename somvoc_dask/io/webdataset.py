"""Finding the auxiliary images of WebDataset samples, such as `0.seg.png` beside `0.jpg`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

_PRIMARY_FIELDS = "", "rgb", "image", "img", "color", "colour", "input"
_ANNOTATION_FIELD = re.compile(
    r"(?:.*[._-])?(?:alpha|ann|annotation|canny|depth|disp|disparity|edge|flow|gt|instance|label"
    r"|mask|matte|normal|panoptic|seg|segm|segmap|segmentation|semantic|semseg|trimap)s?\d*"
    r"(?:[._-].*)?"
)
# The end of an ordinary file name: a date, a counter, a version, or a converted file's old suffix.
_ORDINARY_FIELD = re.compile(
    r"[^a-z].*|(?:v|ver|version|rev|copy|edit|edited|final|orig|original|jpe?g|png|heic|tiff?|webp)"
    r"(?:[^a-z].*)?"
)


def find_auxiliary_members(image_names: Collection[str]) -> set[str]:
    """Return those of `image_names`, a tar's images, that annotate another image of their sample.

    `KEY.FIELD.png` is auxiliary if the sample has a primary image, such as `KEY.jpg`, and FIELD
    names an annotation or recurs in most samples. With no primary image, both must hold.
    """
    if not any(name.rpartition("/")[2].count(".") > 1 for name in image_names):
        return set()
    samples: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for name in image_names:
        for key, field in _split_key_and_field(name):
            samples[key].append((field, name))
    groups = [members for members in samples.values() if len(members) > 1]
    field_counts = Counter(field for members in groups for field in dict(members))
    sample_count = len(image_names) - sum(len(members) - 1 for members in groups)
    auxiliary = set()
    for members in groups:
        has_primary = any(field in _PRIMARY_FIELDS for field, _ in members)
        if not has_primary and all(_ANNOTATION_FIELD.fullmatch(field) for field, _ in members):
            continue
        for field, name in members:
            if field in _PRIMARY_FIELDS or _ORDINARY_FIELD.fullmatch(field):
                continue
            is_annotation = bool(_ANNOTATION_FIELD.fullmatch(field))
            is_recurring = field_counts[field] > max(1, sample_count / 2)
            if has_primary + is_annotation + is_recurring >= 2:
                auxiliary.add(name)
    return auxiliary


def _split_key_and_field(name: str) -> Iterator[tuple[str, str]]:
    """Yield each way to read `name` as KEY.FIELD.SUFFIX, since a key may hold dots too."""
    directory, _, base_name = name.rpartition("/")
    parts = base_name.split(".")[:-1]
    for key_length in range(1, len(parts) + 1):
        yield f"{directory}/{'.'.join(parts[:key_length])}", ".".join(parts[key_length:]).lower()
