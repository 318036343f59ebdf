"""Applying a file of edits that was saved from the report, without repeating any step."""

import json
import operator
from itertools import accumulate
from pathlib import Path

import numpy as np

from ..errors import SomvocError
from ..numerics.lookup import make_index_finder
from ..pipeline.inputs.format_selection import get_input_format
from ..storage.edit_log import read_edit_attributes
from ..storage.fingerprints import TableKey, compute_fingerprint
from ..storage.records import ReportRecord
from ..storage.result import Result
from ..storage.tables import JsonObject
from ..text import format_count
from .editing import Editor


def make_edit_token(run_id: str, result: Result) -> str:
    """Return a text that stays the same while category numbers and rows keep their meaning."""
    row_version = get_input_format(result.manifest.inputs).get_row_version()
    return f"{run_id}-{compute_fingerprint(result.attributes.cut.numbering, row_version)}"


def apply_edit_file(editor: Editor, file: Path, run_id: str) -> None:
    try:
        saved = json.loads(file.read_bytes())
        if not saved["somvoc_edits"].startswith(run_id):
            raise SomvocError(f"{file} holds edits of another run; apply it to that one")
        if saved["somvoc_edits"] != make_edit_token(run_id, editor.result):
            raise SomvocError(
                f"the categories were numbered anew since {file} was saved; "
                "make the edits again in the new report"
            )
        _apply_new_steps(editor, saved)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise SomvocError(
            f"{file} is not a whole file of edits ({error}); save it again from the report"
        ) from None


def _apply_new_steps(editor: Editor, saved: JsonObject) -> None:
    """Apply the steps of `saved` that no edit in the log has applied."""
    # A file from a report that predates page ids is identified by its first step.
    page_id = compute_fingerprint(saved["somvoc_edits"], saved.get("page") or saved["steps"][:1])
    step_ids = list(accumulate(saved["steps"], compute_fingerprint, initial=page_id))[1:]
    revision, records = (
        operator.index(saved.get("revision", 0)),
        _read_page_records(editor, page_id),
    )
    if any(record.revision > revision for record in records.values()):
        editor.messages.append("a later file from that page is applied already")
        return
    if revision:
        _undo_withdrawn_edits(editor, records, set(step_ids))
    applied = {
        step_id: n for record in records.values() for step_id, n in record.created_numbers.items()
    }
    editor.report_record = record = ReportRecord(page_id, revision, {})
    created_numbers: list[int] = []
    for step_id, step in zip(step_ids, saved["steps"], strict=True):
        if step_id not in applied:
            next_number = editor.next_number
            _apply_step(editor, step, saved["next"], created_numbers)
            applied[step_id] = next_number if editor.next_number > next_number else None
            record.created_numbers[step_id] = applied[step_id]
        if (created_number := applied[step_id]) is not None:
            created_numbers.append(created_number)
    if not editor.messages:
        editor.messages.append("these edits are applied already")


def _read_page_records(editor: Editor, page_id: str) -> dict[TableKey, ReportRecord]:
    records = {
        key: read_edit_attributes(editor.result.store, key).report for key in editor.edit_keys
    }
    return {key: record for key, record in records.items() if record and record.page_id == page_id}


def _undo_withdrawn_edits(
    editor: Editor, records: dict[TableKey, ReportRecord], step_ids: set[str]
) -> None:
    """Undo each edit of `records` with a step that was undone in the page after it was saved."""
    withdrawn_keys = [
        key for key, record in records.items() if record.created_numbers.keys() - step_ids
    ]
    if not withdrawn_keys:
        return
    later_keys = editor.edit_keys[editor.edit_keys.index(withdrawn_keys[0]) :]
    if other_count := len(later_keys) - len(withdrawn_keys):
        raise SomvocError(
            f"the file undoes an applied step, and {format_count(other_count, 'other edit')} came "
            "after that step; undo those first, or reload the report and edit again"
        )
    for key in withdrawn_keys:
        editor.undo_edit()
        del records[key]


def _apply_step(
    editor: Editor, step: JsonObject, first_new_number: int, created_numbers: list[int]
) -> None:
    """The page numbers its new categories from `first_new_number`, in the order of creation."""

    def translate_number(number: int) -> int:
        offset = operator.index(number) - first_new_number
        return number if offset < 0 else created_numbers[offset]

    match step:
        case {"do": "rename", "category": number, "name": str(name)}:
            editor.rename_category(translate_number(number), name)
        case {"do": "merge", "categories": numbers}:
            editor.merge_categories(map(translate_number, numbers))
        case {"do": "move", "rows": rows, "category": number}:
            category = None if number is None else translate_number(number)
            editor.move_images(_find_image_indices(editor.result, rows), category)
        case {"do": "split", "category": number, "rows": rows}:
            editor.split_off_images(
                translate_number(number), _find_image_indices(editor.result, rows)
            )
        case _:
            raise ValueError(f"unknown step {step!r:.60}")


def _find_image_indices(result: Result, rows: list[int]) -> list[int]:
    image_indices = make_index_finder(result.columns.rows)(np.array(rows, np.int64))
    if (image_indices < 0).any():
        raise SomvocError("the edits name an image that is not in the run; make them again")
    return image_indices.tolist()
