"""Sort unlabelled images into categories with self-organising maps."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import categorise, open_run, plan
    from .demo import run_demo
    from .errors import SomvocError
    from .operations.plot_export import save_plot
    from .operations.plotting import plot_scores
    from .run import Run
    from .som.estimator import SOM

__version__ = "0.1.0"
__all__ = [
    "SOM",
    "Run",
    "SomvocError",
    "categorise",
    "open_run",
    "plan",
    "plot_scores",
    "run_demo",
    "save_plot",
]

# Imported on first use, so that the command line starts quickly.
_DEFINING_MODULES = {
    "categorise": "api",
    "open_run": "api",
    "run_demo": "demo",
    "plan": "api",
    "Run": "run",
    "SomvocError": "errors",
    "SOM": "som.estimator",
    "plot_scores": "operations.plotting",
    "save_plot": "operations.plot_export",
}


def __getattr__(name: str) -> object:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_DEFINING_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
