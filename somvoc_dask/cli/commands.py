"""One function for each command."""

import json
import warnings
import webbrowser
from argparse import Namespace
from collections.abc import Callable

from ..api import categorise, open_run, plan
from ..errors import UsageError
from ..operations.atomic_output import check_path_available
from ..operations.table_export import write_csv
from ..run import UNFINISHED_RUN_WARNING, Run
from ..settings import OPTION_SPECS
from . import formatting

_EDITS: dict[str, Callable[[Run, Namespace], list[str]]] = {
    "rename": lambda run, arguments: run.rename(arguments.category, arguments.name),
    "merge": lambda run, arguments: run.merge(*arguments.categories),
    "split": lambda run, arguments: run.split(arguments.category, arguments.into),
    "move": lambda run, arguments: run.move(arguments.images, arguments.to),
    "name": lambda run, arguments: run.name(arguments.examples),
    "apply": lambda run, arguments: run.apply(arguments.file),
    "undo": lambda run, arguments: run.undo(),
    "redo": lambda run, arguments: run.redo(),
}


def _execute_demo(arguments: Namespace) -> None:
    from ..demo import run_demo

    run = run_demo(arguments.output)
    print(formatting.format_run_summary(run.info()))
    print(formatting.format_demo_scores(run.evaluate()))


def _execute_run(arguments: Namespace) -> None:
    options = {
        name: getattr(arguments, name) for name in [*OPTION_SPECS, "preset", "workers", "scheduler"]
    }
    if arguments.plan:
        print(formatting.format_plan(plan(arguments.sources, **options)))
        return
    options |= {
        name: getattr(arguments, name) for name in ("paths", "fresh", "repair", "allow_missing")
    }
    print(
        formatting.format_run_summary(
            categorise(arguments.sources, arguments.output, **options).info()
        )
    )


def _execute_info(arguments: Namespace) -> None:
    run = open_run(arguments.run)
    info = run.info() | {"stale": run.stale()}
    print(json.dumps(info, indent=2) if arguments.json else formatting.format_info(info))


def _execute_evaluate(arguments: Namespace) -> None:
    scores = _open_and_warn_if_stale(arguments.run).evaluate(
        arguments.labels, arguments.unseen, workers=arguments.workers, scheduler=arguments.scheduler
    )
    print(json.dumps(scores, indent=2) if arguments.json else formatting.format_scores(scores))


def _execute_export(arguments: Namespace) -> None:
    if arguments.links and not arguments.folders:
        raise UsageError("--links goes with --folders")
    run = _open_and_warn_if_stale(arguments.run)
    if arguments.folders:
        run.to_folders(arguments.folders, arguments.links)
    elif arguments.parquet:
        run.to_parquet(arguments.parquet)
    else:
        run.to_csv(arguments.csv)


def _execute_report(arguments: Namespace) -> None:
    page_path = _open_and_warn_if_stale(arguments.run).report(arguments.to, arguments.labels)
    print(page_path)
    if arguments.open:
        webbrowser.open(page_path.as_uri())


def _execute_predict(arguments: Namespace) -> None:
    check_path_available(arguments.csv)
    run = open_run(arguments.run)
    write_csv(
        run.predict(arguments.sources, workers=arguments.workers, scheduler=arguments.scheduler),
        arguments.csv,
    )


def _execute_add(arguments: Namespace) -> None:
    run = open_run(arguments.run)
    previous_info = run.info()
    run.add(arguments.sources, workers=arguments.workers, scheduler=arguments.scheduler)
    print(formatting.format_addition(previous_info, run.info()))


def _execute_similar(arguments: Namespace) -> None:
    write_csv(open_run(arguments.run).similar(arguments.image, arguments.count), arguments.csv)


def _execute_duplicates(arguments: Namespace) -> None:
    write_csv(_open_and_warn_if_stale(arguments.run).duplicates(), arguments.csv)


def _execute_edit(arguments: Namespace) -> None:
    print(
        formatting.format_edit_messages(_EDITS[arguments.edit](open_run(arguments.run), arguments))
    )


def _open_and_warn_if_stale(location: str) -> Run:
    run = open_run(location)
    # `open_run` has warned of an unfinished run.
    for reason in set(run.stale()) - {UNFINISHED_RUN_WARNING}:
        warnings.warn(reason, stacklevel=1)
    return run


COMMANDS: dict[str, Callable[[Namespace], None]] = {
    "demo": _execute_demo,
    "run": _execute_run,
    "info": _execute_info,
    "evaluate": _execute_evaluate,
    "export": _execute_export,
    "report": _execute_report,
    "predict": _execute_predict,
    "add": _execute_add,
    "similar": _execute_similar,
    "duplicates": _execute_duplicates,
    "edit": _execute_edit,
}
