"""Logging events, and showing the package's log on request."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from .events import Event, ItemsCompleted, Notice, StageEnded, StageStarted, TrainingStepCompleted

_package_logger = logging.getLogger("somvoc_dask")
_logger = logging.getLogger(__name__)


def log_event(event: Event) -> None:
    match event:
        case StageStarted(stage, item_count, unit):
            _logger.info("stage %s started on %d %s", stage, item_count, unit)
        case StageEnded(stage, seconds):
            _logger.info("stage %s ended after %.3f s", stage, seconds)
        case ItemsCompleted(item_count, worker_address) if worker_address:
            _logger.debug("worker %s completed %d items", worker_address, item_count)
        case TrainingStepCompleted(quantisation_error):
            _logger.debug("quantisation error %.5g", quantisation_error)
        case Notice(text):
            _logger.info("%s", text)


@contextmanager
def log_to_stderr(is_enabled: bool) -> Iterator[None]:
    """Write the package's log records of every level to standard error, if `is_enabled`."""
    if not is_enabled:
        yield
        return
    handler, previous_level = logging.StreamHandler(), _package_logger.level
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    _package_logger.addHandler(handler)
    _package_logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        _package_logger.removeHandler(handler)
        _package_logger.setLevel(previous_level)
