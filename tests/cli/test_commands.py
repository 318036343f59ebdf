import csv
import json
from pathlib import Path

import pytest
from helpers import get_column_by_path, run_somvoc

import somvoc_dask as sv


def test_demo_separates_generated_classes(tmp_path):
    process = run_somvoc("demo", cwd=tmp_path)
    assert "a second" in process.stderr
    assert "report/index.html" in process.stdout
    process = run_somvoc("evaluate", tmp_path / "demo.somvoc", "--json")
    assert json.loads(process.stdout)["accuracy"] > 95


def test_export_writes_every_image_and_rejects_existing_file(completed_run, tmp_path):
    file = tmp_path / "out.csv"
    run_somvoc("export", completed_run.location, "--csv", file)
    header, *rows = csv.reader(file.read_text().splitlines())
    assert header[:2] == ["path", "category"]
    assert {row[0]: int(row[1]) for row in rows} == get_column_by_path(completed_run)
    assert "exists" in run_somvoc("export", completed_run.location, "--csv", file, status=1).stderr


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("path,label\n", "{path},{label}\n"),
        ("\ufeffLabel;Path\r\n", "{label};{path.parent.name}\\{path.name}\r\n;\r\n"),
        ("My labels\n\nid\tPATH\tlabel\n", '7\t"{path.name}"\t {label} \n'),
    ],
)
def test_evaluate_accepts_common_label_table_dialects(
    completed_run, tmp_path, header, row_template
):
    # Each label covers two classes, so scoring against directory names would give another result.
    paths = map(Path, get_column_by_path(completed_run))
    rows = (
        row_template.format(path=path, label="NA" if int(path.stem) % 2 else "é") for path in paths
    )
    (tmp_path / "labels.csv").write_bytes((header + "".join(rows)).encode())
    scores = completed_run.evaluate(tmp_path / "labels.csv")
    assert (scores["classes"], scores["accuracy"]) == (2, 50)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,class\n", "needs a header"),
        ("path,label\nnone.jpg,a\n", "not in the run: 'none.jpg'"),
        ("path,label\n0000000.jpg,a\n0000000.jpg,b\n", "different labels: '0000000.jpg'"),
        ("path,label\n0000000.jpg,a\n", "no label for .*0000004.jpg.* and 76 more"),
    ],
)
def test_evaluate_reports_errors_in_label_table(completed_run, tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(sv.SomvocError, match=message):
        completed_run.evaluate(tmp_path / "labels.csv")
