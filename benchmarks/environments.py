"""Virtual environments for the peers that need old versions of NumPy and pyarrow."""

import subprocess
import sys
import venv
from pathlib import Path

from benchmarks.bench import Bench

_OLD = ["numpy<2", "setuptools<80"]
_UNDER_MERLIN = ["pyarrow==12.0.1", "dask==2023.9.2", "distributed==2023.9.2", "dask-cuda==23.10.0"]
APART = {
    "petastorm": ["petastorm==0.13.1", "pyarrow==10.0.1", "pandas<2.2", *_OLD],
    "merlin": ["merlin-dataloader==23.8.0", *_UNDER_MERLIN, *_OLD],
    "nvtabular": ["nvtabular==23.8.0", *_UNDER_MERLIN, *_OLD],
}


def python_for(bench: Bench, library: str) -> Path | None:
    """Return the interpreter that has the library, or None if installing it failed."""
    if library not in APART:
        return Path(sys.executable)
    folder = bench.data / "environments" / library
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        # With the pip that Python brings, since newer ones refuse Merlin's metadata.
        venv.create(folder, clear=True, with_pip=True)
        install = [str(python), "-m", "pip", "install", "--quiet", *APART[library]]
        if subprocess.run(install, stdout=sys.stderr, check=False).returncode:
            bench.failures.append(f"installing {library}")
            return None
        ready.touch()
    return python
