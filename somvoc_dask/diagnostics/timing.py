"""Recording how long each stage takes."""

from .events import Event, StageEnded


class StageTimer:
    """A listener that keeps the latest duration of each stage in `seconds`."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def __call__(self, event: Event) -> None:
        if isinstance(event, StageEnded):
            self.seconds[str(event.stage)] = round(event.seconds, 3)
