"""Writing a run's own report, and copies of it to send to someone."""

from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path

from ..diagnostics.events import Stage
from ..execution.executor import TaskExecutor, TaskSpec
from ..io.paths import Location
from ..operations.atomic_output import create_atomically
from ..storage.backend import StorageBackend
from ..storage.result import Result
from .data_scripts import encode_data_script
from .overview import build_overview
from .parts import PART_FILE_NAME, ReportPart, ReportParts
from .path_redaction import PathRedactor

_DIRECTORY_NAME, _PAGE_NAME = "report", "index.html"
_SCRIPT_NAMES = "data", "model", "map", "tree", "panel", "main"


class ReportBuilder:
    """`run_id` goes into saved edits, and `label_file` is what the page's scores refer to."""

    def __init__(self, result: Result, run_id: str, label_file: Location | None = None) -> None:
        self._result, self._run_id, self._label_file = result, run_id, label_file
        self._directory = StorageBackend(result.store.get_full_path(_DIRECTORY_NAME))

    @property
    def page_path(self) -> Path:
        return Path(self._directory.get_full_path(_PAGE_NAME))

    def write_report(self, executor: TaskExecutor, rewrite: bool = False) -> None:
        """Update the run's own report. With `rewrite`, files that exist are written again too."""
        directory, parts = self._directory, ReportParts(self._result)
        page_files, existing_names = self._build_page_files(parts), directory.list_directory()
        outdated = [
            part for part in parts.all if rewrite or not existing_names.issuperset(part.file_names)
        ]
        write_part = partial(ReportPart.write_files, directory=directory)
        tasks = [TaskSpec(part) for part in outdated if not part.is_local]
        executor.map_tasks(Stage.REPORT, write_part, tasks, "parts")
        for part in outdated:
            if part.is_local:
                write_part(part)
        for name, content in page_files.items():
            directory.write_file(name, content)
        for name in filter(PART_FILE_NAME.fullmatch, existing_names - parts.file_names):
            directory.delete_file(name)
        directory.delete_partial_files()

    def is_current(self) -> bool:
        """Return whether `write_report` would change nothing."""
        parts = ReportParts(self._result)
        page_files = self._build_page_files(parts)
        with suppress(FileNotFoundError):
            has_page = all(
                self._directory.read_file(name) == content for name, content in page_files.items()
            )
            return has_page and parts.file_names <= self._directory.list_directory()
        return False

    def copy_report(self, target: Location) -> Path:
        """Write a report with redacted paths to `target`, and return its page. No store changes."""
        source, redactor = self._directory, PathRedactor(self._result.catalogue.files)
        parts = ReportParts(self._result, redactor)
        page_files = self._build_page_files(parts, redactor)
        with create_atomically(target) as directory:
            directory.mkdir()

            def copy_part(part: ReportPart) -> None:
                try:
                    contents = source.map_concurrently(source.read_file, part.file_names)
                except FileNotFoundError:
                    part.write_files(StorageBackend(str(directory)))
                    return
                for name, content in zip(part.file_names, contents, strict=True):
                    (directory / name).write_bytes(content)

            source.map_concurrently(copy_part, parts.all)
            for name, content in page_files.items():
                (directory / name).write_bytes(content)
        return Path(target, _PAGE_NAME).absolute()

    def _build_page_files(
        self, parts: ReportParts, redactor: PathRedactor | None = None
    ) -> dict[str, bytes]:
        assets = files(__package__) / "assets"
        overview = build_overview(self._result, parts, self._run_id, self._label_file, redactor)
        return {
            "somvoc.js": b"\n".join((assets / f"{name}.js").read_bytes() for name in _SCRIPT_NAMES),
            "run.js": encode_data_script("run.js", overview),
            **{name: (assets / name).read_bytes() for name in ("style.css", _PAGE_NAME)},
        }
