"""Extract each image's features once, across the many runs of an accuracy benchmark."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed import Client

from ..internals import install_feature_cache
from .cluster import LOOPBACK_OPTIONS


@contextmanager
def start_caching_client(cache_directory: Path) -> Iterator[Client]:
    """Start a default Dask client whose workers cache features in `cache_directory`."""
    install_feature_cache(cache_directory)
    # The workers are threads, because the extractors are patched only in this process.
    with Client(
        processes=False, protocol="tcp", silence_logs=50, memory_limit=0, **LOOPBACK_OPTIONS
    ) as client:
        yield client
