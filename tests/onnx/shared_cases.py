"""Runs the acceptance cases, the former faults and the small public models in every mode."""

import argparse
import os
import re
import sys
from pathlib import Path

import commands

KINDS = ["cases", "faults", "models"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--filter", default="", help="a pattern that the names must hold")
    parser.add_argument("--mode", choices=commands.MODES, action="append")
    parser.add_argument("--device", help="one with memory of its own, in place of the modes")
    flags = parser.parse_args()
    shared = Path(os.environ.get("NPURT_SHARED", commands.ROOT.parent / "shared"))
    models = [model for kind in KINDS for model in shared.glob(f"{kind}/*/model.onnx")]
    if not models:
        commands.skip(f"there are no cases in {shared}; set NPURT_SHARED")
    folders = sorted(model.parent for model in models if re.search(flags.filter, model.parent.name))
    if not folders:
        sys.exit("no case matches the filter")

    failed = False
    for mode in [flags.device] if flags.device else flags.mode or commands.MODES:
        failures = commands.failures_among(folders, mode)
        for name, problem in failures.items():
            print(f"FAILED {name} ({mode}): {problem}")
        print(f"{len(folders) - len(failures)} of {len(folders)} pass ({mode})")
        failed |= bool(failures)
    sys.exit(failed)


if __name__ == "__main__":
    main()
