"""The codebook stage: a SOM over the sampled descriptors, whose units are the visual words."""

from ...diagnostics.events import Stage
from ...errors import InfeasibleRequestError, SkipCode, format_install_command
from ...execution.executor import TaskExecutor
from ...settings import Settings
from ...som.schedule import FINAL_RADIUS, build_training_schedule
from ...storage.fingerprints import make_table_key
from ...storage.partitioned_table import PartitionedTable
from ...storage.records import ReadOutcomes
from ...storage.schema import Array, TableKind
from ...storage.serialisation import decode_read_outcomes
from ..stage_outputs import Codebook, StoredDescriptors
from .som_training import create_exact_grid, train_and_store_som

_NO_KEYPOINT_REASON = "it has no interest point, which --features dense does not need"


def train_codebook(
    executor: TaskExecutor, descriptors: StoredDescriptors, settings: Settings
) -> Codebook:
    """Learn `descriptors.word_count` visual words, with a SOM or with k-means."""
    store, sample_keys, word_count = executor.store, descriptors.sample_keys, descriptors.word_count
    if not word_count:
        return Codebook(None)
    key = descriptors.trained_codebook_key or make_table_key(
        TableKind.CODEBOOK, sample_keys, word_count, settings.codebook
    )
    if store.has_table(key):
        return Codebook(key)
    sizes = store.map_concurrently(lambda k: store.read_shape(k, Array.DESCRIPTOR)[0], sample_keys)
    if not any(sizes):
        outcomes = decode_read_outcomes(store.read_table(sample_keys[0]))
        raise build_no_image_error(descriptors.sources, outcomes, 0)
    # A SOM whose neighbourhood has no radius is k-means.
    radius = FINAL_RADIUS if settings.codebook == "som" else 0
    schedule = build_training_schedule(create_exact_grid(word_count), sum(sizes), radius)
    sample = PartitionedTable(store, sample_keys, tuple(sizes))
    train_and_store_som(
        executor, Stage.CODEBOOK, key, sample, Array.DESCRIPTOR, schedule, settings.seed
    )
    return Codebook(key)


def build_no_image_error(
    sources: tuple[str, ...], outcomes: ReadOutcomes, example_index: int
) -> InfeasibleRequestError:
    reason = outcomes.skip_reasons[example_index] or _NO_KEYPOINT_REASON
    needs_heic = outcomes.skip_codes[example_index] == SkipCode.NEEDS_HEIC
    remedy = format_install_command("heic") if needs_heic else "name a directory of images"
    return InfeasibleRequestError(
        f"no image in {', '.join(sources)} could be used (the first: {reason}); {remedy}"
    )
