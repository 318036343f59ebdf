"""Combining what the user asks for with what the store holds."""

from dataclasses import dataclass, replace

from ..errors import SomvocError, UsageError
from ..settings import Options
from ..storage.catalogue import Catalogue
from ..storage.manifest import Manifest, Root, RunInputs
from ..storage.stored_files import StoredFiles


@dataclass(frozen=True, eq=False)
class RunRequest:
    """The arguments of `categorise`, validated."""

    sources: tuple[str, ...]
    options: Options
    fresh: bool = False
    allow_missing: bool = False
    # Precomputed vectors that were passed as an array, and their paths or a file of those.
    vectors: object = None
    vector_paths: str | list[str] | None = None


@dataclass(frozen=True)
class RunHistory:
    """What earlier runs left in the store."""

    published: Manifest | None
    # The catalogue of `published`, unless it is damaged.
    catalogue: Catalogue | None
    # The file table of the latest run, finished or not.
    latest_files: StoredFiles | None


def plan_inputs(location: str, root: Root, request: RunRequest) -> RunInputs:
    """Return the sources and options of the next run. An omitted option keeps its stored value."""
    latest = root.latest_inputs
    if not latest:
        if not request.sources:
            raise UsageError(f"{location} holds no run yet; name a directory of images")
        return RunInputs(request.sources, request.options)
    if request.fresh:
        return _plan_fresh_inputs(root, latest, request)
    unknown_sources = [source for source in request.sources if source not in latest.sources]
    omitted_sources = [source for source in latest.sources if source not in request.sources]
    if len(unknown_sources) > len(omitted_sources) or (unknown_sources and not root.published):
        raise build_source_mismatch_error(location, latest.sources)
    # An unknown source is taken for an omitted one that has moved. Indexing verifies that.
    new_paths = dict(zip(omitted_sources, unknown_sources, strict=False))
    added_sources = latest.added_sources
    inputs = replace(
        latest,
        sources=tuple(new_paths.get(source, source) for source in latest.sources),
        options={**latest.options, **request.options},
        added_sources=added_sources and tuple(new_paths.get(path, path) for path in added_sources),
        removed_count=latest.removed_count if root.pending else 0,
    )
    return (
        replace(inputs, model_hash="", config_hash="") if "features" in request.options else inputs
    )


def _plan_fresh_inputs(root: Root, latest: RunInputs, request: RunRequest) -> RunInputs:
    # An unfinished fresh run is resumed, and not started a third time.
    generation = root.published.inputs.generation + 1 if root.published else latest.generation
    inputs = RunInputs(
        latest.sources, request.options, generation, added_sources=latest.added_sources
    )
    if not request.sources:
        return inputs
    # Naming the collection again keeps the sources that `add` brought.
    candidates = latest.sources if latest.added_sources is None else latest.added_sources
    is_same_collection = not set(request.sources).isdisjoint(latest.sources)
    kept = tuple(path for path in candidates if is_same_collection and path not in request.sources)
    return replace(inputs, sources=request.sources + kept, added_sources=kept)


def build_source_mismatch_error(location: str, stored_sources: tuple[str, ...]) -> SomvocError:
    return SomvocError(
        f"{location} was made from {', '.join(stored_sources)}; "
        "bring in more with `somvoc add`, start again with --fresh, or choose another output"
    )
