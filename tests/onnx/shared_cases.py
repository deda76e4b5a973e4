"""Runs the acceptance cases, the former faults and refusals, and public models."""

import argparse
import os
import re
import sys
from pathlib import Path

import commands
import field_cases

KINDS = ["cases", "faults", "models", "refused"]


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
    for kind in sorted(set(KINDS) - {model.parents[1].name for model in models}):
        print(f"SKIPPED: there are no cases in {shared / kind}")
    folders = sorted(model.parent for model in models if re.search(flags.filter, model.parent.name))
    public = [] if flags.device else field_cases.find_models(shared)
    public = [model for model in public if re.search(flags.filter, model.parent.name)]
    if not folders and not public:
        sys.exit("no case matches the filter")

    failed = False
    for mode in [flags.device] if flags.device else flags.mode or commands.MODES:
        failures = commands.failures_among(folders, mode)
        for name, problem in failures.items():
            print(f"FAILED {name} ({mode}): {problem}")
        print(f"{len(folders) - len(failures)} of {len(folders)} pass ({mode})")
        failed |= bool(failures)
    modes = [mode for mode in field_cases.MODES if mode in (flags.mode or commands.MODES)]
    if public and modes:
        failures = field_cases.failures_among(public, modes)
        for (name, mode), problem in failures.items():
            print(f"FAILED {name} ({mode}): {problem}")
        runs = len(public) * len(modes)
        print(f"{runs - len(failures)} of {runs} runs of public models agree with their runtimes")
        failed |= bool(failures)
    sys.exit(failed)


if __name__ == "__main__":
    main()
