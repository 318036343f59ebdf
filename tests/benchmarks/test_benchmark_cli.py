"""The entry point, and the agreement of the benchmarks with the pages that they write."""

import ast
import re
import subprocess
import sys

import pytest

from benchmarks.cli import SUBPACKAGE_BY_NAME, import_benchmark, main
from benchmarks.reporting import DOCS_DIRECTORY, Table, find_table_span, format_row

ROOT = DOCS_DIRECTORY.parent
PAGES = {name: (DOCS_DIRECTORY / name).read_text("utf-8") for name in ("benchmarks.md", "paper.md")}


@pytest.fixture(scope="module")
def published_tables():
    modules = map(import_benchmark, SUBPACKAGE_BY_NAME)
    values = (value for module in modules for value in vars(module).values())
    return [value for value in values if isinstance(value, Table) and value.page]


def read_published_lines(table):
    text = PAGES[table.page]
    return text[find_table_span(text, table.name)].strip().splitlines()


def test_help_lists_every_benchmark_with_only_the_standard_library():
    # -S removes site-packages from the import path.
    command = [sys.executable, "-S", "-m", "benchmarks", "--help"]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    assert [name for name in SUBPACKAGE_BY_NAME if f"  {name} " not in output] == []


@pytest.mark.parametrize("name", SUBPACKAGE_BY_NAME)
def test_benchmark_prints_its_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    output = capsys.readouterr().out
    assert f"python -m benchmarks {name}" in output
    assert "--write" in output


def test_unknown_benchmark_is_a_usage_error(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["unknown"])
    assert "invalid choice: 'unknown'" in capsys.readouterr().err


def test_main_passes_arguments_and_prints_results(monkeypatch, capsys):
    benchmark = import_benchmark("fault-injection")
    monkeypatch.setattr("multiprocessing.set_forkserver_preload", lambda modules: None)
    monkeypatch.setattr(benchmark, "run_trials", lambda count, scratch: [("worker", count, 2)])
    main(["fault-injection", "--trials", "3"])
    assert "| worker | 3 | 2 |" in capsys.readouterr().out


def test_markers_and_published_tables_correspond(published_tables):
    markers = [
        (page, name)
        for page, text in PAGES.items()
        for name in re.findall(r"<!-- table: (\S+) -->", text)
    ]
    assert sorted(markers) == sorted((table.page, table.name) for table in published_tables)


def test_columns_match_the_published_headers(published_tables):
    for table in published_tables:
        literals = re.split(r"\{.*?\}", format_row(table.columns))
        pattern = r"[\d,.]+".join(map(re.escape, literals))
        assert re.fullmatch(pattern, read_published_lines(table)[0]), table.name


def test_pages_give_the_command_of_every_benchmark_and_no_other():
    names = re.findall(r"python -m benchmarks ([a-z][\w-]*)", "".join(PAGES.values()))
    assert set(names) == set(SUBPACKAGE_BY_NAME)


def test_paper_rows_match_the_published_rows_except_for_scores():
    paper = import_benchmark("paper")
    scores = dict.fromkeys(paper.METHOD_OPTIONS, (1.0, 2.0))
    curves = dict.fromkeys(scores, dict.fromkeys(paper.FIGURE_3_MAPS, (1.0, 2.0)))
    for table, rows in (
        (paper.TABLE_1, paper.build_table_1_rows(scores)),
        (paper.FIGURE_3, paper.build_figure_3_rows(curves)),
    ):
        lines = read_published_lines(table)[2:]
        expected = [re.sub(r"[\d.]+ ± [\d.]+", "1.5 ± 0.5", line) for line in lines]
        assert list(map(format_row, rows)) == expected


def test_peer_scripts_import_neither_the_library_nor_the_benchmarks():
    modules = set()
    for file in (ROOT / "benchmarks/peers").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add("benchmarks" if node.level else node.module)
    packages = {module.partition(".")[0] for module in modules}
    assert "numpy" in packages
    assert not packages & {"somvoc_dask", "benchmarks"}
