#!/usr/bin/env python3
"""Runs the GPU's checks and timings, which gpu/checks.py describes."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from bench.gpu.checks import main

if __name__ == "__main__":
    sys.exit(main())
