import pytest

from benchmarks.reporting import Table, format_row, report_results

PAGE = """Before.
<!-- table: speed -->
old speed
<!-- end -->
Between.
<!-- table: speed-up -->
old speed-up
<!-- end -->
"""
TABLE = Table("speed", ["name", "seconds"], page="page.md", rows=[(r"a\1", 1234.56)])
MARKDOWN = "| name | seconds |\n|---|---|\n| a\\1 | 1,234.6 |"


@pytest.fixture
def page_file(tmp_path):
    (tmp_path / "page.md").write_text(PAGE)
    return tmp_path / "page.md"


def test_format_row_rounds_only_floats():
    assert format_row(["", 1234, 1234.56, "0.123", 0]) == "| | 1234 | 1,234.6 | 0.123 | 0 |"


def test_with_rows_formats_column_names():
    assert Table("a", ["{count:,} rows"]).with_rows([], count=1000).columns == ["1,000 rows"]


def test_report_only_prints_by_default(page_file, capsys):
    report_results([TABLE, "A note."], docs_directory=page_file.parent)
    assert capsys.readouterr().out == f"{MARKDOWN}\n\nA note.\n\n"
    assert page_file.read_text() == PAGE


def test_write_replaces_only_the_named_table_and_is_idempotent(page_file):
    results = [TABLE, "A note.", Table("speed-up", ["unpublished"], page=None)]
    for _ in range(2):
        report_results(results, write=True, docs_directory=page_file.parent)
        assert page_file.read_text() == PAGE.replace("old speed\n", f"\n{MARKDOWN}\n\n")


def test_failed_benchmark_prints_its_finished_rows_and_writes_nothing(page_file, capsys):
    def generate_rows():
        yield "first", 1.0
        raise RuntimeError

    with pytest.raises(RuntimeError):
        report_results([TABLE.with_rows(generate_rows())], True, page_file.parent)
    assert capsys.readouterr().out.endswith("| first | 1.0 |\n")
    assert page_file.read_text() == PAGE


@pytest.mark.parametrize(
    "text",
    ["No markers.", PAGE * 2, PAGE.replace("<!-- end -->", "", 1)],
    ids=["absent", "repeated", "unterminated"],
)
def test_write_rejects_invalid_markers(page_file, text):
    page_file.write_text(text)
    with pytest.raises(ValueError, match="<!-- table: speed -->"):
        report_results([TABLE], write=True, docs_directory=page_file.parent)
    assert page_file.read_text() == text


def test_report_rejects_mismatched_cell_count():
    with pytest.raises(ValueError, match=r"2 columns.*1 cells"):
        report_results([TABLE.with_rows([["a"]])])
