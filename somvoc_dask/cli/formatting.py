"""Results as text for a person. Each `info` parameter is the dictionary of `Run.info`."""

import shlex
import statistics
from collections.abc import Iterable, Mapping
from datetime import timedelta

from ..errors import NEEDS_HEIC, format_install_command
from ..io.paths import is_url
from ..storage.tables import JsonObject
from ..text import format_count

_MAX_LISTED_CATEGORIES = 60
_SCORE_LABELS = {
    "sivic": "Sivic",
    "sivic_tree": "Sivic over the tree",
    "accuracy": "accuracy",
    "nmi": "NMI",
    "ami": "AMI",
    "ari": "ARI",
    "class_accuracy": "class accuracy, unseen",
}


def format_run_summary(info: JsonObject) -> str:
    location = info["location"]
    lines = [f"Sorted {format_count(info['images'], 'image')} into {_format_categories(info)}."]
    if info["removed"]:
        lines.append(f"Removed {format_count(info['removed'], 'image')} whose files are gone.")
    lines += _summarise_skipped_files(location, info["skipped"])
    if info["featureless"]:
        images = format_count(len(info["featureless"]), "image")
        lines.append(f"Found no interest point in {images}; for the names: somvoc info {location}")
    lines += [
        f"Passed over {text}." for text in _list_unread_input(info["unread_pages"], info["ignored"])
    ]
    lines += [f"Could not apply this edit: {_escape_control(text)}" for text in info["unplaced"]]
    if is_url(location):
        return "\n".join([*lines, f"See it: somvoc report {location} --to DIR --open"])
    return "\n".join([*lines, f"Open {location}/report/index.html"])


def format_plan(estimate: Mapping[str, float]) -> str:
    duration = timedelta(seconds=round(estimate["seconds"]))
    rows = {
        "images": f"{estimate['images']:,}",
        "time": f"{duration} on {format_count(int(estimate['cores']), 'core')}",
        "memory a worker": f"{estimate['worker_bytes'] / 1e6:,.0f} MB",
        "store": f"{estimate['store_bytes'] / 1e6:,.0f} MB",
    }
    heading = "An estimate for a first run, from a small sample. Nothing was written."
    return "\n".join([heading, *(f"{label:<17}{text}" for label, text in rows.items())])


def format_addition(previous_info: JsonObject, info: JsonObject) -> str:
    previously_skipped = {file["path"] for file in previous_info["skipped"]}
    newly_skipped = [file for file in info["skipped"] if file["path"] not in previously_skipped]
    new_page_count = info["unread_pages"] - previous_info["unread_pages"]
    return "\n".join(
        [
            f"Added {format_count(info['images'] - previous_info['images'], 'image')}.",
            *(f"Passed over {text}." for text in _list_unread_input(new_page_count, 0)),
            *_summarise_skipped_files(info["location"], newly_skipped),
            *_list_refit_advice(info),
        ]
    )


def format_edit_messages(messages: Iterable[str]) -> str:
    return (
        "\n".join(_escape_control(f"{text[0].upper()}{text[1:]}.") for text in messages)
        or "No change."
    )


def format_info(info: JsonObject) -> str:
    settings = {name: value for name, value in info["settings"].items() if value is not None}
    recut_command = f"somvoc run -o {shlex.quote(info['location'])} --categories"
    rows = [
        *(("out of date", reason) for reason in info["stale"]),
        *(("refit", text) for text in _list_refit_advice(info)),
        ("run", info["location"]),
        *(("source", source) for source in info["sources"]),
        ("images", f"{info['images']:,}"),
        ("found", _format_categories(info)),
        *((name, f"{recut_command} {info[name]}") for name in ("coarser", "finer") if info[name]),
        ("sizes", _format_sizes(info)),
        *([("edits", f"{info['edits']:,}")] if info["edits"] else []),
        *(("unplaced", text) for text in info["unplaced"]),
        ("outliers", f"{info['outliers']:,}"),
        ("map", "{}×{} units".format(*info["map"])),
        ("settings", ", ".join(f"{name}={value}" for name, value in settings.items())),
        *([("weights", f"SHA-256 {info['model_sha256']}")] if info["model_sha256"] else []),
        (
            "seconds",
            ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in info["seconds"].items()),
        ),
        *(
            ("passed over", text)
            for text in _list_unread_input(info["unread_pages"], info["ignored"])
        ),
        *(("featureless", f"{path}: no interest point") for path in info["featureless"]),
        *(
            ("skipped", text)
            for lines in _describe_skipped_files(info["skipped"])
            for text in lines
        ),
    ]
    return "\n".join(f"{label:<13}{_escape_control(text)}" for label, text in rows)


def format_scores(scores: Mapping[str, float]) -> str:
    categories = format_count(int(scores["categories"]), "category")
    lines = [
        f"{label:<23}{scores[name]:6.1f}" for name, label in _SCORE_LABELS.items() if name in scores
    ]
    return "\n".join(
        [f"{scores['images']:,} images, {scores['classes']:,} classes, {categories}", *lines]
    )


def format_demo_scores(scores: Mapping[str, float]) -> str:
    return (
        f"The images were drawn as {scores['classes']} classes, and {scores['accuracy']:.1f}% of "
        f"them are in their class's category (Sivic {scores['sivic']:.1f})."
    )


def _summarise_skipped_files(location: str, files: list[JsonObject]) -> list[str]:
    heic_lines, other_lines = _describe_skipped_files(files)
    lines = [f"Skipped {text}" for text in heic_lines]
    if other_lines:
        command = f"somvoc info {shlex.quote(location)}"
        lines.append(
            f"Skipped {format_count(len(other_lines), 'file')}; for the reasons: {command}"
        )
    return lines


def _describe_skipped_files(files: list[JsonObject]) -> tuple[list[str], list[str]]:
    """Return one line for all files that need the HEIC extra, if any, and one for each other."""
    other_lines = [
        f"{file['path']}: {file['reason']}" for file in files if file["reason"] != NEEDS_HEIC
    ]
    heic_count = len(files) - len(other_lines)
    heic_line = (
        f"{format_count(heic_count, 'HEIC file')}; to read them, {format_install_command('heic')}"
    )
    return [heic_line] if heic_count else [], other_lines


def _list_unread_input(page_count: int, ignored_count: int) -> list[str]:
    descriptions = (
        (page_count, "TIFF page", "only the first page of a file is read"),
        (ignored_count, "other file", "sidecars, videos, camera raw, system files"),
    )
    return [
        f"{format_count(count, noun)} ({detail})" for count, noun, detail in descriptions if count
    ]


def _list_refit_advice(info: JsonObject) -> list[str]:
    advice = (
        f"{info['misfits']:,} of the {info['added']:,} images added since the last run fit no "
        f"category; a refit is due: somvoc run -o {shlex.quote(info['location'])}"
    )
    return [advice] if info["refit_due"] else []


def _format_categories(info: JsonObject) -> str:
    sizes, categories = info["sizes"].values(), format_count(info["categories"], "category")
    if min(sizes) == max(sizes):
        return f"{categories} of {format_count(max(sizes), 'image')}"
    median_size = statistics.median_low(sizes)
    return f"{categories} of {min(sizes):,} to {max(sizes):,} images (median {median_size:,})"


def _format_sizes(info: JsonObject) -> str:
    entries = [
        f"{number} {info['names'].get(number, '')}".strip() + f" ({size:,})"
        for number, size in list(info["sizes"].items())[:_MAX_LISTED_CATEGORIES]
    ]
    return ", ".join(entries) + ("; --json lists all" if info["categories"] > len(entries) else "")


def _escape_control(text: str) -> str:
    """Escape the characters with which a name could break a line or control the terminal."""
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in text
    )
