"""The notebooks from top to bottom, in an environment with the packages of Colab's GPU runtime."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from conftest import ROOT

import transzero_jax as tz
from experiments.attention import rates

pytestmark = [pytest.mark.hub, pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Colab is Linux")]
# From googlecolab/backend-info.
COLAB = """
numpy==2.1.3 scipy==1.16.3 pandas==2.2.3 pillow==11.3.0 matplotlib==3.10.0 scikit-learn==1.6.1 pip==24.1.2
jax==0.7.2 jaxlib==0.7.2 flax==0.11.2 optax==0.2.8 orbax-checkpoint==0.12.4 ml_dtypes==0.6.0 etils==1.14.0
huggingface_hub==1.27.0 tokenizers==0.22.2 safetensors==0.8.0 ipykernel==6.17.1 ipython==7.34.0 setuptools==75.2.0
jax-cuda12-plugin==0.7.2 jax-cuda12-pjrt==0.7.2
"""
# NVIDIA's libraries are gigabytes that nothing here could run, so pip is only told that they are there.
NVIDIA = """
cublas==12.8.4.1 cuda_cccl==12.9.27 cuda_cupti==12.8.90 cuda_nvcc==12.5.82 cuda_nvrtc==12.8.93 cuda_runtime==12.8.90
cudnn==9.10.2.21 cufft==11.3.3.83 cusolver==11.7.3.90 cusparse==12.5.8.93 nccl==2.27.5 nvjitlink==12.8.93 nvshmem==3.4.5
"""
SMALL = {"backbone.name": "facebook/dinov2-small", "blend.backbone": "none", "data.image_size": 56}
SMALL |= {"train.epochs": 2, "train.folds": 1}
# One photo changes. Then a stand-in for Colab's dialogue uploads a zip of them, and the table.
OTHER_PHOTOS = """
import types
shutil.copy(bird / "8.jpg", photos / bird.name / "0.jpg")
uploads = [shutil.make_archive("mine", "zip", photos), str(table)]
sys.modules["google.colab"] = types.SimpleNamespace(files=types.SimpleNamespace(upload=lambda: {uploads.pop(0): b""}))
"""


@pytest.fixture(scope="module")
def colab(tmp_path_factory):
    """The folder of a Python 3.13, which uv finds or fetches."""
    folder, uv = tmp_path_factory.mktemp("colab"), [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python=3.13", folder], env=os.environ | {"PYENV_VERSION": "3.13"}, check=True)
    subprocess.run([*uv, "pip", "install", f"--python={folder}", *COLAB.split()], check=True)
    for name, version in (library.split("==") for library in NVIDIA.split()):
        (record := folder / f"lib/python3.13/site-packages/nvidia_{name}_cu12-{version}.dist-info").mkdir()
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: nvidia_{name}_cu12\nVersion: {version}\n")
        (record / "RECORD").touch()
    (kernel := folder / "jupyter/kernels/python3").mkdir(parents=True)
    command = [str(folder / "bin/python"), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "Colab", "language": "python"}))
    return folder


@pytest.fixture
def run_cells(colab, tmp_path, monkeypatch):
    """Runs code in one kernel that has loaded NumPy, and gives the text that each cell shows."""
    monkeypatch.setenv("JUPYTER_PATH", str(colab / "jupyter"))
    monkeypatch.setenv("PIP_COMPILE", "0")
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def shown(output):
        return output.get("text") or output.get("evalue") or "\n".join(map(str, output.get("data", {}).items()))

    def run(*sources):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, ["import numpy", *sources])))
        nbclient.NotebookClient(notebook, timeout=3000, allow_errors=True, kernel_name="python3").execute(cwd=tmp_path)
        for output in (output for cell in notebook.cells for output in cell.outputs if output.output_type == "error"):
            assert output.ename == "SystemExit", "\n".join(output.traceback)
        return ["\n".join(map(shown, cell.outputs)) for cell in notebook.cells[1:]]

    return run


def cells(name):
    return [cell.source for cell in nbformat.read(ROOT / "experiments" / name, 4).cells if cell.cell_type == "code"]


def filled(cell, **fields):
    for name, value in fields.items():
        cell, count = re.subn(rf'^{name} = ".*?"(?=  # @param)', f"{name} = {str(value)!r}", cell, flags=re.M)
        assert count == 1
    return cell


def versions(colab):
    return dict(path.stem.split("-") for path in colab.glob("lib/*/site-packages/*.dist-info"))


def test_the_practitioners_notebook_runs_and_again_on_other_photos(colab, run_cells, tmp_path):
    install, choose, fit, *rest = cells("colab.ipynb")
    fit = fit.replace("SETTINGS = {}", f"SETTINGS = {SMALL}")
    (smi := tmp_path / "bin/nvidia-smi").parent.mkdir()
    smi.write_text("#!/bin/sh\necho 'GPU 0: Tesla T4'\n")
    smi.chmod(0o755)
    shown = run_cells(
        filled(install, SOURCE="missing.zip"),
        filled(install, SOURCE=ROOT),
        *(choose, fit, *rest),
        OTHER_PHOTOS,
        *(install, filled(choose, PHOTOS="upload", TABLE="upload"), fit),
        f"import os; os.environ['PATH'] = {str(smi.parent)!r}",
        install,
    )
    refused, installed, _, fitted, predicted, explained, described, added, *_, fitted_again, _, lost = shown
    assert "neither a URL nor a file" in refused and "using 1 x cpu" in installed
    found = versions(colab)
    assert found["jax"] == found["jaxlib"] == found["jax_cuda12_plugin"] == found["jax_cuda12_pjrt"] != "0.7.2"
    assert found["numpy"] == "2.1.3"
    assert "Validation estimate" in fitted and "Validation estimate" in fitted_again
    assert sorted(path.parent.name[:-9] for path in tmp_path.glob("runs/*/report.html")) == ["mine", "sample"]
    assert predicted.count("9.jpg") >= 4 and "image/png" in explained
    assert "wing pattern striped" in described and "10 seen and 61 unseen" in added
    assert "has a GPU, but JAX" in lost


def test_the_researchers_notebook_runs_and_the_demo_learns(run_cells, tmp_path):
    install, *rest = cells("research.ipynb")
    assert install == cells("colab.ipynb")[0]
    *_, trained, swept = run_cells(filled(install, SOURCE=ROOT), *rest)
    assert int(re.findall(r"(\d+)% are right", trained)[0]) >= 30 and swept.count("1 of 1") >= 2  # chance is 10

    demo = Path(tmp_path, "runs/rates/default-seed0")
    assert json.loads((demo / "results.json").read_text())["acc"] >= 40
    found = rates(tz.load(demo))
    assert found["attention"] > 2 * found["centre"]
