"""Run a notebook from top to bottom, and print what it shows. The tests run all but this one, which needs PyTorch:

pip install '.[test]' sb3-contrib onnxscript
python tools/run_notebook.py notebooks/maskable_ppo.ipynb
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import nbclient
import nbformat
from jupyter_client.manager import AsyncKernelManager


def run_notebook(path: Path, folder: Path) -> list[Any]:
    """The outputs of its cells, which run in `folder`."""
    notebook = nbformat.read(path, as_version=4)  # type: ignore[no-untyped-call]
    # Files, not ports, and this Python whatever kernels the user has installed.
    kernel = AsyncKernelManager(transport="ipc", connection_file=str(folder / "kernel.json"))
    kernel.kernel_spec_manager.kernel_dirs = []
    nbclient.NotebookClient(notebook, km=kernel, timeout=900).execute(cwd=folder, cleanup_kc=True)
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("notebook", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        for output in run_notebook(parser.parse_args().notebook, Path(folder)):
            print(output.get("text") or output["data"]["text/plain"])


if __name__ == "__main__":
    main()
