"""Earlier releases, installed from this repository's history, for measuring beside the checkout."""

import subprocess
import sys
import tempfile
from pathlib import Path

COMMITS = {"0.1.0": "6e635cb", "0.2.0": "5570219"}
ROOT = Path(__file__).parents[2]


def python_of(version):
    return str(venv_of(version) / "bin/python")


def venv_of(version):
    """Return a release's virtual environment. It is made once, inside the checkout's own."""
    venv = Path(sys.prefix) / "releases" / version
    python = venv / "bin/python"
    if not (venv / "bin/agent-rooms").exists():
        print(f"Installing {version}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.check_output(["git", "-C", ROOT, "archive", COMMITS[version]])
            subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", source], check=True)
    return venv
