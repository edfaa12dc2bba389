"""Earlier commits, installed from this repository's history, for measuring beside the checkout."""

import subprocess
import sys
import tempfile
from pathlib import Path

COMMITS = {"0.1.0": "6e635cb", "0.2.0": "5570219", "0.3.0": "3432e2d"}
ROOT = Path(__file__).parents[1]


def commit_of(name):
    """Return the hash of a release or of any git revision, or None if there is no such commit."""
    revision = f"{COMMITS.get(name, name)}^{{commit}}"
    command = ["git", "-C", ROOT, "rev-parse", "--verify", "--quiet", "--short=12", revision]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.strip() or None


def python_of(name):
    """Return the Python that runs that commit. It is installed once, inside the checkout's own."""
    commit = commit_of(name) or sys.exit(f"{name} is not in this repository's history.")
    venv = Path(sys.prefix) / "releases" / commit
    python = venv / "bin/python"
    if not (venv / "bin/agent-rooms").exists():
        print(f"Installing {name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
            subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", source], check=True)
    return str(python)
