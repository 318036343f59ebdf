import logging

import pytest
from helpers import run_somvoc

from somvoc_dask.diagnostics.events import EventStream, ItemsCompleted, Notice, Stage, StageEnded
from somvoc_dask.diagnostics.log import log_to_stderr
from somvoc_dask.diagnostics.progress import create_event_stream
from somvoc_dask.diagnostics.timing import StageTimer


def test_failed_stage_ends_for_every_listener():
    received_events, timer = [], StageTimer()
    events = EventStream(received_events.append, timer)
    with pytest.raises(ZeroDivisionError), events.track_stage(Stage.MAP, 3, "steps"):
        raise ZeroDivisionError
    assert isinstance(received_events[-1], StageEnded)
    assert list(timer.seconds) == ["map"]


@pytest.mark.parametrize("show_progress", [False, True])
def test_progress_is_written_to_stderr_only_on_request(show_progress, capsys):
    events = create_event_stream(show_progress)
    with events.track_stage(Stage.ENCODE, 2000, "images"):
        events.emit(ItemsCompleted(2000))
    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.startswith("encode: 2,000/2,000 images") if show_progress else not output.err


def test_log_handler_is_removed_on_exit(capsys):
    logger, events = logging.getLogger("somvoc_dask"), create_event_stream(False)
    with log_to_stderr(True):
        events.emit(Notice("inside"))
    events.emit(Notice("outside"))
    assert capsys.readouterr().err.endswith("INFO inside\n")
    assert (logger.handlers, logger.level) == ([], logging.NOTSET)


def test_verbose_option_logs_stages(small_collection, output_directory):
    arguments = "run", small_collection, "-o", output_directory, "--features", "dense"
    assert "INFO stage encode ended" in run_somvoc(*arguments, "--verbose").stderr
    assert "INFO" not in run_somvoc(*arguments, "--fresh").stderr
