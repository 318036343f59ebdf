"""The events that a run emits. Progress, timings, the log and the dashboard listen to them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

import numpy as np


class Stage(StrEnum):
    """The name of a stage in progress output, in `info` and in the manual."""

    INDEX = "index"
    COMPARE = "compare"
    PURGE = "purge"
    EXTRACT = "extract"
    CODEBOOK = "codebook"
    ENCODE = "encode"
    PROJECTION = "projection"
    EMBED = "embed"
    CELLS = "cells"
    PARTITION = "partition"
    SORT = "sort"
    NEIGHBOURS = "neighbours"
    SMOOTH1 = "smooth1"
    SMOOTH2 = "smooth2"
    MAP = "map"
    BMUS = "bmus"
    GROUP = "group"
    CANDIDATES = "candidates"
    COPIES = "copies"
    DUPLICATES = "duplicates"
    REPORT = "report"
    INSERT = "insert"
    PREDICT = "predict"


@dataclass(frozen=True)
class StageStarted:
    stage: str
    item_count: int
    # The plural noun for the items, such as "images".
    unit: str


@dataclass(frozen=True)
class ItemsCompleted:
    item_count: int
    worker_address: str | None = None


@dataclass(frozen=True)
class TrainingStepCompleted:
    quantisation_error: float
    hit_map: np.ndarray


@dataclass(frozen=True)
class StageEnded:
    """Emitted when a stage completes or fails."""

    stage: str
    seconds: float


@dataclass(frozen=True)
class Notice:
    """A message for the user."""

    text: str


type Event = StageStarted | ItemsCompleted | TrainingStepCompleted | StageEnded | Notice
type Listener = Callable[[Event], None]


class EventStream:
    """Delivers each event to every listener, synchronously and in order of subscription."""

    def __init__(self, *listeners: Listener) -> None:
        self._listeners = list(listeners)

    def subscribe(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def emit(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)

    @contextmanager
    def track_stage(self, stage: str, item_count: int, unit: str) -> Iterator[None]:
        """Emit StageStarted on entry and StageEnded on exit."""
        start_time = time.monotonic()
        self.emit(StageStarted(stage, item_count, unit))
        try:
            yield
        finally:
            self.emit(StageEnded(stage, time.monotonic() - start_time))
