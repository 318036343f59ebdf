"""Conversion between Python values and the names of store format 1.

Stored keys appear only here and in `schema`, so any Python name can change without affecting a
store. A key that was added within format 1 is read with a default.
"""

import json
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ..diagnostics.events import Stage
from ..errors import SkipCode
from .fingerprints import TableKey
from .manifest import DuplicateKeys, FeatureKeys, FitKeys, Manifest, Root, RunInputs, UserTables
from .records import (
    ArchiveRecord,
    CodebookSample,
    Cut,
    EditAttributes,
    FileTable,
    FileTableAttributes,
    ReadOutcomes,
    ReportRecord,
    ResultAttributes,
    ResultColumns,
    StepRecord,
    VectorSource,
)
from .schema import FORMAT_VERSION, Array, cast_to_stored_type
from .tables import JsonObject, encode_group

# Increment it when duplicates are verified or ranked differently: stored groups are then not used.
DUPLICATE_VERIFICATION_VERSION = 1
_VERIFIED_DUPLICATES = f"duplicates-{DUPLICATE_VERIFICATION_VERSION}"
_SMOOTHING_PASSES = "smooth1", "smooth2"

# Each mapping below leads from a Python name to its stored name.
_OPTIONS = {
    "categories": "categories",
    "features": "features",
    "seed": "seed",
    "codebook": "codebook",
    "words": "words",
    "pyramid": "pyramid",
    "power": "power",
    "dimensions": "dimensions",
    "neighbours": "neighbours",
    "map": "map",
    "rule": "rule",
    "merge": "merge",
    "keep_keypoints": "keep_keypoints",
}
# Any other stage's duration is stored under the stage's own name.
_STAGES: dict[str, str] = {
    Stage.PROJECTION: "project",
    Stage.PARTITION: "homes",
    Stage.BMUS: "units",
    Stage.CANDIDATES: "suspects",
    Stage.INSERT: "place",
}
FILE_TABLE_ARRAYS = {
    "source_indices": Array.SOURCE_INDEX,
    "names": Array.FILE_NAME,
    "sizes": Array.FILE_SIZE,
    "version_tags": Array.VERSION_TAG,
    "offsets": Array.ARCHIVE_OFFSET,
    "is_live": Array.IS_LIVE,
    "shard_rows": Array.SHARD_ROW,
    "shard_sizes": Array.SHARD_SIZE,
    "shard_tokens": Array.SHARD_TOKEN,
    "change_times": Array.CHANGE_TIME,
    "revised_digests": Array.REVISED_DIGEST,
}
READ_OUTCOME_ARRAYS = {
    "digests": Array.DIGEST,
    "skip_codes": Array.SKIP_CODE,
    "skip_reasons": Array.SKIP_REASON,
    "pixel_counts": Array.PIXEL_COUNT,
    "pixel_checksums": Array.PIXEL_CHECKSUM,
    "unread_page_counts": Array.UNREAD_PAGE_COUNT,
    "is_featureless": Array.IS_FEATURELESS,
}
_RESULT_ARRAYS = {
    "rows": Array.IMAGE_ROW,
    "bmus": Array.UNIT,
    "bmu_similarities": Array.BMU_SIMILARITY,
    "unedited_categories": Array.UNEDITED_CATEGORY,
    "categories": Array.CATEGORY,
    "centralities": Array.CENTRALITY,
    "confidences": Array.CONFIDENCE,
    "typicalities": Array.TYPICALITY,
    "is_outlier": Array.IS_OUTLIER,
}
# How the reasons begin in tables that have no skip codes.
_SKIP_REASON_PREFIXES = {
    SkipCode.UNREADABLE: "cannot be read",
    SkipCode.NEEDS_HEIC: "HEIC, which needs an extra",
}


def encode_root(root: Root) -> bytes:
    """Return the content of the root's metadata file."""
    state = {
        "id": root.run_id,
        "published": root.published and _encode_manifest(root.published),
        "pending": root.pending and _encode_inputs(root.pending),
        "is_copy_current": root.are_columns_current,
        "revision": root.revision,
    }
    # One text, because xarray can pass only flat attributes on to other formats.
    attributes = {"somvoc_format": FORMAT_VERSION, "somvoc": json.dumps(state)}
    # Listing only the export columns keeps xarray out of the tables and the report.
    listing = {"kind": "inline", "must_understand": False, "metadata": root.column_metadata}
    return encode_group(attributes, consolidated_metadata=listing)


def decode_format_version(content: bytes) -> int:
    return json.loads(content)["attributes"]["somvoc_format"]


def decode_root(content: bytes) -> Root:
    """Raise KeyError, TypeError or ValueError if `content` is not a root."""
    group = json.loads(content)
    state = json.loads(group["attributes"]["somvoc"])
    column_metadata = group["consolidated_metadata"]["metadata"]
    return Root(
        run_id=state["id"],
        published=state["published"] and _decode_manifest(state["published"]),
        pending=state["pending"] and _decode_inputs(state["pending"]),
        column_metadata=column_metadata,
        are_columns_current=state.get("is_copy_current", bool(column_metadata)),
        revision=state.get("revision", 0),
    )


def list_table_keys(manifest: Manifest) -> set[TableKey]:
    """Return the key of every table that `manifest` names."""
    entries = _encode_manifest(manifest)["tables"].values()
    return {key for entry in entries for key in ([entry] if isinstance(entry, str) else entry)}


def _encode_inputs(inputs: RunInputs) -> JsonObject:
    user_tables = inputs.user_tables
    tables = {"edits": user_tables.edits} | _omit_empty(
        index=inputs.file_table_key, undone=user_tables.undone_edits, aliases=user_tables.aliases
    )
    return {
        "sources": inputs.sources,
        "options": {_OPTIONS[name]: value for name, value in inputs.options.items()},
        "generation": inputs.generation,
        "model_hash": inputs.model_hash,
        "config_hash": inputs.config_hash,
        "added_sources": inputs.added_sources,
        "removed_count": inputs.removed_count,
        "tables": tables,
        "seconds": {},
    }


def _decode_inputs(stored: JsonObject) -> RunInputs:
    tables, options, added_sources = (
        stored["tables"],
        stored["options"],
        stored.get("added_sources"),
    )
    return RunInputs(
        sources=tuple(stored["sources"]),
        options={name: options[key] for name, key in _OPTIONS.items() if key in options},
        generation=stored["generation"],
        model_hash=stored["model_hash"],
        config_hash=stored.get("config_hash", ""),
        added_sources=None if added_sources is None else tuple(added_sources),
        user_tables=UserTables(
            tuple(tables.get("edits", ())), tuple(tables.get("undone", ())), tables.get("aliases")
        ),
        file_table_key=tables.get("index", ""),
        removed_count=stored.get("removed_count", 0),
    )


def _encode_manifest(manifest: Manifest) -> JsonObject:
    stored, features, fit = _encode_inputs(manifest.inputs), manifest.features, manifest.fit
    stored["tables"] |= _omit_empty(
        extract=features.extraction,
        codebook=features.codebook,
        encode=features.encoding,
        catalogue=features.catalogue,
        projection=fit.projection,
        embed=fit.embeddings,
        cells=fit.cell_som,
        homes=fit.cell_assignments,
        vectors=fit.sorted_embeddings,
        layout=fit.point_layout,
        neighbours=fit.neighbours,
        **dict(zip(_SMOOTHING_PASSES, fit.smoothing, strict=False)),
        map=fit.category_som,
        units=fit.bmus,
        tree=fit.dendrogram,
        added=fit.insertions,
        result=manifest.result_key,
        copies=manifest.duplicates.candidates,
        **{_VERIFIED_DUPLICATES: manifest.duplicates.verified},
    )
    durations = manifest.stage_seconds.items()
    return stored | {
        "seconds": {_STAGES.get(stage, stage): seconds for stage, seconds in durations}
    }


def _decode_manifest(stored: JsonObject) -> Manifest:
    tables: JsonObject = {
        name: tuple(entry) if isinstance(entry, list) else entry
        for name, entry in stored["tables"].items()
    }
    stages = {stored_name: str(stage) for stage, stored_name in _STAGES.items()}
    return Manifest(
        inputs=_decode_inputs(stored),
        features=FeatureKeys(
            extraction=tables.get("extract", ()),
            codebook=tables.get("codebook"),
            encoding=tables["encode"],
            catalogue=tables["catalogue"],
        ),
        fit=FitKeys(
            projection=tables.get("projection"),
            embeddings=tables["embed"],
            cell_som=tables.get("cells"),
            cell_assignments=tables.get("homes", ()),
            sorted_embeddings=tables["vectors"],
            point_layout=tables["layout"],
            neighbours=tables["neighbours"],
            smoothing=tuple(tables[name] for name in _SMOOTHING_PASSES if name in tables),
            category_som=tables["map"],
            bmus=tables["units"],
            dendrogram=tables["tree"],
            insertions=tables.get("added", ()),
        ),
        result_key=tables["result"],
        duplicates=DuplicateKeys(tables["copies"], tables.get(_VERIFIED_DUPLICATES)),
        stage_seconds={stages.get(name, name): time for name, time in stored["seconds"].items()},
    )


def _omit_empty(**entries: object) -> JsonObject:
    return {name: entry for name, entry in entries.items() if entry}


def encode_file_table(table: FileTable) -> dict[Array, np.ndarray]:
    return {array: getattr(table, name) for name, array in FILE_TABLE_ARRAYS.items()}


def decode_file_table(arrays: Mapping[Array, ArrayLike]) -> FileTable:
    """Return the table of `arrays`. With no arrays, it is empty."""
    row_count = len(np.asarray(arrays.get(Array.IS_LIVE, [])))
    defaults = {
        Array.CHANGE_TIME: np.zeros(row_count),
        Array.REVISED_DIGEST: np.zeros((row_count, 2)),
    }
    values = {**defaults, **arrays}
    return FileTable(
        **{
            name: cast_to_stored_type(array, values.get(array, []))
            for name, array in FILE_TABLE_ARRAYS.items()
        }
    )


def encode_file_table_attributes(attributes: FileTableAttributes) -> JsonObject:
    sample, vector_source = attributes.sample, attributes.vector_source
    stored = {
        "basis": attributes.feature_basis,
        "sampled_from": sample.population_size,
        "sample_id": sample.identifier,
        "sample": sample.shard_count,
        "decoder_version": attributes.decoder_version,
        "archives": {path: list(record) for path, record in attributes.archives.items()},
        "ignored": attributes.ignored_count,
        "unreachable": attributes.unreachable,
    }
    if vector_source:
        stored |= {"paths": vector_source.path_list, "stamp": vector_source.version_tag}
    return stored


def decode_file_table_attributes(stored: JsonObject) -> FileTableAttributes:
    return FileTableAttributes(
        feature_basis=stored["basis"],
        sample=CodebookSample(
            stored.get("sample", 0), stored.get("sampled_from", 0), stored.get("sample_id")
        ),
        decoder_version=stored.get("decoder_version", 1),
        ignored_count=stored["ignored"],
        unreachable=stored["unreachable"],
        archives={path: ArchiveRecord(*record) for path, record in stored["archives"].items()},
        vector_source=VectorSource(stored["paths"], stored["stamp"]) if "stamp" in stored else None,
    )


def encode_read_outcomes(outcomes: ReadOutcomes) -> dict[Array, np.ndarray]:
    return {array: getattr(outcomes, name) for name, array in READ_OUTCOME_ARRAYS.items()}


def decode_read_outcomes(arrays: Mapping[Array, ArrayLike]) -> ReadOutcomes:
    """Return the outcomes in `arrays`, which must hold the digests. An absent array is zeros."""
    row_count = len(np.asarray(arrays[Array.DIGEST]))
    columns = {
        name: cast_to_stored_type(array, arrays[array])
        if array in arrays
        else np.zeros(row_count, cast_to_stored_type(array, []).dtype)
        for name, array in READ_OUTCOME_ARRAYS.items()
    }
    outcomes = ReadOutcomes(**columns)
    if Array.SKIP_CODE not in arrays:
        outcomes.skip_codes[outcomes.skip_reasons != ""] = SkipCode.OTHER
        for code, prefix in _SKIP_REASON_PREFIXES.items():
            outcomes.skip_codes[np.strings.startswith(outcomes.skip_reasons, prefix)] = code
    return outcomes


def encode_result_columns(columns: ResultColumns) -> dict[Array, np.ndarray]:
    return {array: getattr(columns, name) for name, array in _RESULT_ARRAYS.items()}


def decode_result_columns(arrays: Mapping[Array, np.ndarray]) -> ResultColumns:
    return ResultColumns(**{name: arrays[array] for name, array in _RESULT_ARRAYS.items()})


def encode_result_attributes(attributes: ResultAttributes) -> JsonObject:
    cut = attributes.cut
    return {
        "cut": cut.fingerprint,
        "numbering": cut.numbering,
        "counts": {"coarser": cut.coarser_count, "finer": cut.finer_count},
        "inherited_edits": cut.inherited_edit_count,
        "method": cut.method_version,
        "drift": cut.drift,
        "fence": cut.outlier_threshold,
        "names": attributes.names,
        "next_number": attributes.next_number,
        "reserved": attributes.reserved_numbers,
        "unplaced": attributes.unapplied_edits,
        "edits": attributes.edit_keys,
    }


def decode_result_attributes(
    stored: JsonObject, default_edit_keys: tuple[TableKey, ...]
) -> ResultAttributes:
    """`default_edit_keys` stands for the edits in effect where the table does not list them."""
    edit_keys = stored.get("edits", default_edit_keys)
    return ResultAttributes(
        cut=Cut(
            fingerprint=stored["cut"],
            numbering=stored["numbering"],
            coarser_count=stored["counts"]["coarser"],
            finer_count=stored["counts"]["finer"],
            inherited_edit_count=stored.get("inherited_edits", len(edit_keys)),
            method_version=stored.get("method", 1),
            drift=stored["drift"],
            outlier_threshold=stored["fence"],
        ),
        names={int(number): name for number, name in stored["names"].items()},
        next_number=stored["next_number"],
        reserved_numbers=stored["reserved"],
        unapplied_edits=stored["unplaced"],
        edit_keys=edit_keys,
    )


def encode_edit_attributes(attributes: EditAttributes) -> JsonObject:
    report = attributes.report
    return {
        "steps": [
            {"kind": s.kind, "name": s.name, "text": s.description, "sizes": s.group_sizes}
            for s in attributes.steps
        ],
        "row_count": attributes.row_count,
        "created": attributes.creation_time,
        "report": report
        and {"page": report.page_id, "revision": report.revision, "steps": report.created_numbers},
    }


def decode_edit_attributes(stored: JsonObject) -> EditAttributes:
    report = stored.get("report")
    return EditAttributes(
        steps=[StepRecord(s["kind"], s["name"], s["text"], s["sizes"]) for s in stored["steps"]],
        row_count=stored.get("row_count"),
        creation_time=stored.get("created"),
        report=ReportRecord(report["page"], report["revision"], report["steps"])
        if report
        else None,
    )


def encode_som_attributes(is_pruned: bool) -> JsonObject:
    return {"pruned": is_pruned}


def decode_som_attributes(stored: JsonObject) -> bool:
    """Return whether the SOM's search is pruned."""
    return stored["pruned"]


def encode_layout_attributes(block_sizes: tuple[int, ...]) -> JsonObject:
    return {"block_sizes": block_sizes}


def decode_layout_attributes(stored: JsonObject) -> tuple[int, ...]:
    """Return the number of points in each block."""
    return tuple(stored["block_sizes"])
