import os

import nbformat
import pytest
from nbclient import NotebookClient

from tests.conftest import ROOT

MOCK_COLAB_FILES = """
import os, pathlib, shutil, sys

def upload():
    # Libraries that find google.colab import other parts of it, so the mock removes itself.
    shutil.rmtree(pathlib.Path(__file__).parent)
    del sys.modules["google.colab"]
    path = pathlib.Path(shutil.copy(os.environ["CONJAX_UPLOAD"], "."))
    return {path.name: path.read_bytes()}
"""


@pytest.mark.slow
def test_the_notebook_runs_on_a_small_budget(tmp_path, monkeypatch):
    """With CONJAX_UPLOAD set, as CI does on Colab's versions, the notebook installs that zip itself."""
    if os.environ.get("CONJAX_UPLOAD"):
        mock_directory = tmp_path / "mock" / "google" / "colab"
        mock_directory.mkdir(parents=True)
        (mock_directory / "files.py").write_text(MOCK_COLAB_FILES)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "mock"))
    else:
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("CONJAX_CONFIG", "smoke")
    notebook = nbformat.read(ROOT / "colab" / "conjax.ipynb", 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert "Status: accepted" in text and "Status: rejected" in text and "conjugate" in text
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 5
