"""The facts about a run that `info` gives."""

from dataclasses import asdict

from ..storage.result import Result
from ..storage.schema import FORMAT_VERSION
from ..storage.tables import JsonObject
from .insertion import summarise_insertions


def collect_information(result: Result) -> JsonObject:
    """Return the dictionary that `Run.info` documents."""
    inputs, catalogue, attributes = result.manifest.inputs, result.catalogue, result.attributes
    rows, insertions = result.columns.rows, summarise_insertions(result)
    return {
        "location": result.store.location,
        "format": FORMAT_VERSION,
        "sources": list(inputs.sources),
        "settings": asdict(inputs.settings),
        "model_sha256": inputs.model_hash or None,
        "images": len(rows),
        "categories": len(result.category_sizes),
        "sizes": dict(result.category_sizes),
        "names": dict(attributes.names),
        "coarser": attributes.cut.coarser_count,
        "finer": attributes.cut.finer_count,
        "added": insertions.inserted_count,
        "misfits": insertions.misfit_count,
        "refit_due": insertions.is_refit_due,
        "edits": len(inputs.user_tables.edits),
        "unplaced": list(attributes.unapplied_edits),
        "outliers": int(result.columns.is_outlier.sum()),
        "map": list(result.fit.som_shape),
        "skipped": [
            {"path": path, "reason": reason}
            for path, reason in catalogue.get_skip_reasons().items()
        ],
        "featureless": catalogue.files.format_paths(rows[catalogue.outcomes.is_featureless[rows]]),
        "ignored": catalogue.files.attributes.ignored_count,
        "unread_pages": int(catalogue.outcomes.unread_page_counts[rows].sum()),
        "removed": inputs.removed_count,
        "seconds": dict(result.manifest.stage_seconds),
    }
