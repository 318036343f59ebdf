"""Every option that affects a run's result. The command line and the Python API both read these."""

import operator
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

from .errors import UsageError

MAX_UNIT_COUNT = 65_536
RULES = "minibatch", "batch", "online"
DEFAULT_MODEL = "facebook/dinov2-small"
EXTRACTOR_NAMES = "dinov2", "dense", "sift", "orb"
# The value of `features` in a run on precomputed vectors.
VECTORS = "vectors"

type OptionValue = bool | int | float | str | list[int]
type Options = Mapping[str, OptionValue]
# Converts a user's value of any type, or raises ValueError with a description of valid values.
type Parser[T] = Callable[[Any], T]


def make_integer_parser(minimum: int, maximum: int = 2**31 - 1) -> Parser[int]:
    def parse_integer(value: Any) -> int:
        try:
            number = int(value) if isinstance(value, str) else operator.index(value)
        except TypeError, ValueError:
            raise ValueError("a whole number") from None
        if number < minimum:
            raise ValueError(f"at least {minimum}")
        if number > maximum:
            raise ValueError(f"at most {maximum:,}")
        return number

    return parse_integer


def make_choice_parser(*choices: str) -> Parser[str]:
    def parse_choice(value: Any) -> str:
        if value not in choices:
            raise ValueError(" or ".join(choices))
        return value

    return parse_choice


def _parse_features(value: object) -> str:
    name = os.path.expanduser(value) if isinstance(value, str | os.PathLike) else ""
    if name in EXTRACTOR_NAMES:
        return name
    if os.path.isdir(name):
        return os.path.abspath(name)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        return name
    raise ValueError(f"{', '.join(EXTRACTOR_NAMES)}, a model's directory, or its name on the hub")


def _parse_category_count(value: object) -> int | str:
    return "auto" if value == "auto" else make_integer_parser(1)(value)


def _parse_power(value: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 < float(value) <= 1:
            return float(value)
    raise ValueError("above 0 and at most 1")


def parse_shape(value: Any) -> list[int]:
    """Return the row and column counts of a pair, or of a text such as "20x30"."""
    try:
        lengths = value.lower().split("x") if isinstance(value, str) else value
        row_count, column_count = map(make_integer_parser(1), lengths)
    except TypeError, ValueError:
        raise ValueError("rows and columns, such as 20x30") from None
    return [row_count, column_count]


def _parse_map_shape(value: object) -> list[int]:
    row_count, column_count = parse_shape(value)
    if row_count * column_count > MAX_UNIT_COUNT:
        raise ValueError(f"at most {MAX_UNIT_COUNT:,} units")
    return [row_count, column_count]


@dataclass(frozen=True)
class OptionSpec:
    parse: Parser[OptionValue]
    # The value's placeholder in the help; empty for a switch.
    metavar: str
    help: str
    # Whether the help lists the option under the method's parameters.
    is_advanced: bool = True


def _declare_option[T](
    default: T, parse: Parser[OptionValue], metavar: str, help: str, is_advanced: bool = True
) -> T:
    return field(default=default, metadata={"spec": OptionSpec(parse, metavar, help, is_advanced)})


@dataclass(frozen=True)
class Settings:
    """A value of None is chosen by the feature extractor or from the data."""

    categories: int | str = _declare_option(
        "auto",
        _parse_category_count,
        "N|auto",
        "how many categories to make (default: auto)",
        is_advanced=False,
    )
    features: str = _declare_option(
        "dinov2",
        _parse_features,
        "|".join([*EXTRACTOR_NAMES, "MODEL"]),
        "the feature extractor; a MODEL is a DINOv2 model's directory or its name on the hub "
        "(default: dinov2)",
        is_advanced=False,
    )
    seed: int = _declare_option(
        0, make_integer_parser(0), "N", "the random seed (default: 0)", is_advanced=False
    )
    codebook: str = _declare_option(
        "som",
        make_choice_parser("som", "kmeans"),
        "som|kmeans",
        "how to learn the visual words (default: som)",
    )
    words: int | None = _declare_option(
        None, make_integer_parser(0, 16_384), "N", "visual words (default: the extractor's)"
    )
    pyramid: int | None = _declare_option(
        None,
        make_integer_parser(0, 8),
        "N",
        "also count words on an N×N grid (default: the extractor's)",
    )
    power: float | None = _declare_option(
        None, _parse_power, "P", "raise word counts to this power (default: the extractor's)"
    )
    dimensions: int = _declare_option(
        128, make_integer_parser(0, 1024), "N", "axes of the embeddings (default: 128)"
    )
    neighbours: int = _declare_option(
        10, make_integer_parser(0, 100), "N", "neighbours to smooth over (default: 10)"
    )
    map: list[int] | None = _declare_option(
        None,
        _parse_map_shape,
        "ROWSxCOLS",
        "the category SOM's shape (default: by the image count)",
    )
    rule: str = _declare_option(
        "minibatch",
        make_choice_parser(*RULES),
        "|".join(RULES),
        "that SOM's update rule (default: minibatch)",
    )
    merge: bool = _declare_option(
        True, bool, "", "merge units into categories, or make each unit one"
    )
    keep_keypoints: bool = _declare_option(
        False, bool, "", "store every descriptor, so that another codebook needs no image"
    )

    @classmethod
    def from_options(cls, options: Options) -> Settings:
        """Return the defaults, overridden by validated `options`."""
        return cls(**options)  # type: ignore[arg-type]


OPTION_SPECS: dict[str, OptionSpec] = {
    option.name: option.metadata["spec"] for option in fields(Settings)
}
PRESETS: dict[str, dict[str, OptionValue]] = {
    "paper": {
        "features": "sift",
        "words": 4096,
        "pyramid": 0,
        "power": 1,
        "dimensions": 0,
        "neighbours": 0,
        "rule": "online",
        "merge": False,
    }
}


def validate_options(
    options: Mapping[str, object], preset: str | None = None
) -> dict[str, OptionValue]:
    """Return the parsed values of `preset`, overridden by those of `options` that are not None."""
    if preset is not None:
        preset_options = PRESETS[parse_argument("preset", preset, make_choice_parser(*PRESETS))]
        return validate_options(preset_options) | validate_options(options)
    if unknown_names := options.keys() - OPTION_SPECS.keys():
        raise UsageError(
            f"unknown option {min(unknown_names)!r}; the options are {', '.join(OPTION_SPECS)}"
        )
    return {
        name: parse_argument(name, value, OPTION_SPECS[name].parse)
        for name, value in options.items()
        if value is not None
    }


def parse_argument[T](name: str, value: object, parse: Parser[T]) -> T:
    """Return `parse(value)`, or raise UsageError that names the parameter and the value."""
    try:
        return parse(value)
    except ValueError as expectation:
        raise UsageError(f"{name} must be {expectation}, not {value!r}") from None
