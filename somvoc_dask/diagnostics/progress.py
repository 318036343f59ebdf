"""Progress on standard error: bars in a terminal or notebook, and plain lines elsewhere."""

import sys
from time import monotonic

from tqdm.std import TqdmDefaultWriteLock, tqdm

from .events import Event, EventStream, ItemsCompleted, Notice, StageEnded, StageStarted
from .log import log_event

_LINE_INTERVAL_SECONDS = 5


class _ProgressBar(tqdm):
    """A bar that locks threads only, because tqdm's process lock starts a tracker process."""


_ProgressBar.set_lock(TqdmDefaultWriteLock.th_lock)


class _ProgressLines:
    """Writes a line when a stage completes, and at intervals before that."""

    def __init__(self, event: StageStarted) -> None:
        self._event, self._completed_count = event, 0
        self._start_time = self._last_line_time = monotonic()

    def update(self, item_count: int) -> None:
        self._completed_count += item_count
        event, completed_count, now = self._event, self._completed_count, monotonic()
        is_due = now - self._last_line_time >= _LINE_INTERVAL_SECONDS
        if completed_count and (completed_count >= event.item_count or is_due):
            self._last_line_time = now
            rate = completed_count / max(now - self._start_time, 1e-6)
            line = format_progress(event.stage, completed_count, event.item_count, event.unit, rate)
            _ProgressBar.write(line, file=sys.stderr)

    def close(self) -> None:
        pass


class ProgressDisplay:
    """A listener that shows notices and the progress of the current stage."""

    def __init__(self) -> None:
        self._display: _ProgressBar | _ProgressLines | None = None

    def __call__(self, event: Event) -> None:
        match event:
            case Notice(text):
                _ProgressBar.write(text, file=sys.stderr)
            case StageStarted(stage, total, unit) if (
                sys.stderr.isatty() or "ipykernel" in sys.modules
            ):
                self._display = _ProgressBar(
                    desc=f"{stage:<10}", total=total, unit=f" {unit}", smoothing=0
                )
            case StageStarted():
                self._display = _ProgressLines(event)
            case ItemsCompleted(item_count) if self._display is not None:
                self._display.update(item_count)
            case StageEnded() if self._display is not None:
                self._display.close()
                self._display = None


def create_event_stream(show_progress: bool) -> EventStream:
    """Return a stream that is logged and, if `show_progress` is true, displayed."""
    return EventStream(log_event, ProgressDisplay()) if show_progress else EventStream(log_event)


def format_progress(
    stage: str, completed_count: int, item_count: int, unit: str, rate: float
) -> str:
    remaining = tqdm.format_interval((item_count - completed_count) / rate) if rate else "?"
    counts = f"{completed_count:,}/{item_count:,} {unit}"
    return f"{stage}: {counts}, {rate:,.1f} a second, {remaining} left"
