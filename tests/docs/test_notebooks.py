from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient


@pytest.mark.parametrize("name", ["tour", "paper", "table"])
def test_notebook_executes_and_renders_plots(name, tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / f"notebooks/{name}.ipynb", 4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    for cell in notebook.cells:
        if cell.source.startswith("show("):
            assert any(
                "application/javascript" in output.get("data", {}) for output in cell.outputs
            )
