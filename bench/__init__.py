"""The benchmarks. A script puts the repository on sys.path, so that it runs from any folder."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# The export scripts import each other by their bare names.
sys.path.append(str(ROOT / "models"))
