"""Sending a run's state to the scheduler, where the dashboard's page reads it."""

import time
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, TypedDict

from ..diagnostics.events import Event, ItemsCompleted, StageStarted, TrainingStepCompleted

if TYPE_CHECKING:
    from distributed import Client

STATE_TOPIC, SKIPPED_FILE_TOPIC = "somvoc", "somvoc-skipped"
_MIN_INTERVAL_SECONDS = 0.3


class StageProgress(TypedDict):
    completed_count: int
    item_count: int
    unit: str
    rate: float


class DashboardState(TypedDict):
    """Plain values, because Dask sends events as MessagePack."""

    title: str
    stages: dict[str, StageProgress]
    # Each worker's items a second, and the stage and the unit that they refer to.
    worker_rates: dict[str, float]
    worker_rate_label: str
    # The stage that last trained a SOM, and that SOM's pairs of a step and an error.
    training_stage: str
    quantisation_errors: list[tuple[int, float]]
    hit_map: list[list[float]]


def publish_skipped_file(path: str, reason: str) -> None:
    """Report a skipped file from a task. Outside a worker, do nothing."""
    from distributed import get_worker

    with suppress(ValueError):
        get_worker().log_event(SKIPPED_FILE_TOPIC, [path, reason])


class DashboardPublisher:
    """A listener that sends the run's whole state to the scheduler, at a limited rate."""

    def __init__(self, client: Client, title: str) -> None:
        self._client, self._stage = client, ""
        self._state = DashboardState(
            title=title,
            stages={},
            worker_rates={},
            worker_rate_label="",
            training_stage="",
            quantisation_errors=[],
            hit_map=[[0]],
        )
        self._counts_by_worker: Counter[str] = Counter()
        self._stage_start_time = self._last_send_time = 0.0
        # An empty event marks the start of a run.
        client.log_event(SKIPPED_FILE_TOPIC, [])

    def __call__(self, event: Event) -> None:
        match event:
            case StageStarted():
                self._start_stage(event)
            case ItemsCompleted() if self._stage:
                self._record_items(event)
            case TrainingStepCompleted():
                self._record_training_step(event)

    def _start_stage(self, event: StageStarted) -> None:
        self._stage, self._stage_start_time = str(event.stage), time.monotonic()
        self._counts_by_worker.clear()
        self._state["stages"][self._stage] = StageProgress(
            completed_count=0, item_count=event.item_count, unit=event.unit, rate=0.0
        )
        self._send_state()

    def _record_items(self, event: ItemsCompleted) -> None:
        progress, now = self._state["stages"][self._stage], time.monotonic()
        seconds = now - self._stage_start_time
        progress["completed_count"] += event.item_count
        progress["rate"] = progress["completed_count"] / seconds
        if event.worker_address:
            self._counts_by_worker[event.worker_address] += event.item_count
            counts = self._counts_by_worker.items()
            self._state["worker_rates"] = {address: count / seconds for address, count in counts}
            self._state["worker_rate_label"] = f"{self._stage}, {progress['unit']}"
        is_complete = progress["completed_count"] >= progress["item_count"]
        if is_complete or now - self._last_send_time > _MIN_INTERVAL_SECONDS:
            self._send_state()

    def _record_training_step(self, event: TrainingStepCompleted) -> None:
        state = self._state
        errors = state["quantisation_errors"] if state["training_stage"] == self._stage else []
        step_count = state["stages"][self._stage]["completed_count"]
        state["quantisation_errors"] = [*errors, (step_count, event.quantisation_error)]
        state["training_stage"], state["hit_map"] = self._stage, event.hit_map.tolist()
        self._send_state()

    def _send_state(self) -> None:
        self._last_send_time = time.monotonic()
        self._client.log_event(STATE_TOPIC, self._state)
