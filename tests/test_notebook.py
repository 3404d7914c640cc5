"""The Colab notebook from top to bottom, and the demo's run that it leaves."""

import json

import nbclient
import nbformat
import pytest
from conftest import ROOT

import transzero_jax as tz
from experiments.attention import rates

pytestmark = pytest.mark.hub


def test_the_notebook_runs_and_the_demo_learns(tmp_path):
    notebook = nbformat.read(ROOT / "experiments/colab.ipynb", 4)
    nbclient.NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [
        out.data for cell in notebook.cells for out in cell.get("outputs", []) if out.output_type == "execute_result"
    ]
    demo, fitted, _, predicted, explained = shown
    assert "protocol validate" in demo["text/html"] and "Validation estimate" in fitted["text/html"]
    assert (
        predicted["text/html"].index("sunbird") < predicted["text/html"].index("mossbird") and "image/png" in explained
    )

    assert json.loads((tmp_path / "runs/demo/results.json").read_text())["acc"] >= 40  # chance is 10
    found = rates(tz.load(tmp_path / "runs/demo"))
    assert found["attention"] > 2 * found["centre"]
