import re
import tomllib

from docs.generate import DOCS_DIRECTORY, render_pages
from somvoc_dask.diagnostics.events import Stage


def read_first_column_names(heading):
    """Return the code spans in the first column of the first table under `heading`."""
    section = (DOCS_DIRECTORY / "architecture.md").read_text().partition(f"## {heading}\n")[2]
    table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0]
    return [name for row in table.splitlines() for name in re.findall("`(.+?)`", row.split("|")[1])]


def test_generated_pages_are_current():
    for path, expected in render_pages().items():
        assert path.read_text() == expected, "run: python -m docs.generate"


def test_manual_lists_every_stage():
    assert read_first_column_names("Stages") == list(Stage)


def test_manual_lists_packages_in_enforced_import_order():
    project = tomllib.loads((DOCS_DIRECTORY.parent / "pyproject.toml").read_text())
    [contract] = project["tool"]["importlinter"]["contracts"]
    expected = " | ".join(contract["layers"]).split(" | ")
    assert [
        re.sub(r"/$|\.py$", "", name) for name in read_first_column_names("Packages")
    ] == expected
