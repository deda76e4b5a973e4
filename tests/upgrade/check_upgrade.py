#!/usr/bin/env python3
"""Checks that the last release's model files, saved states and programs still work.

The old build converts models and runs them. The new one must get the same results from those files,
within the tolerance of `npu-run --check`. The old release's examples and the programs in its manual
then run unchanged on the new build. Those for PyTorch need an interpreter in NPURT_TEST_PYTHON.

`scripts/test_release.sh upgrade` makes both builds and runs this.
"""

import argparse
import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/onnx"))

import node_cases  # noqa: E402
import old_programs  # noqa: E402
import op_cases  # noqa: E402
import op_coverage  # noqa: E402
import state_cases  # noqa: E402
import stored_files  # noqa: E402
import weight_cases  # noqa: E402
from builds import Build  # noqa: E402

GROUPS = {"nodes": node_cases, "ops": op_cases, "weights": weight_cases, "states": state_cases}
PARTS = [*GROUPS, "programs"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--old-build", type=Path, required=True, help="a CMake build whose source is still there")
    add("--build", type=Path, default=os.environ.get("NPURT_BUILD", ROOT / "build"))
    add("--cache", type=Path, default=ROOT / "build/upgrade", help="keeps the old build's files")
    add("--only", nargs="+", choices=PARTS, default=PARTS, dest="parts")
    add("-k", type=re.compile, default="", dest="pattern", help="only the files that match it")
    flags = parser.parse_args()
    old, new = Build(flags.old_build.resolve()), Build(flags.build.resolve())
    for build in old, new:
        if not build.program("npu-run").exists():
            parser.error(f"there is no {build.program('npu-run')}")

    failures = []

    def report(part, count, problems):
        for name, problem in problems.items():
            print(f"FAILED {name}: {problem}")
        print(f"{part}: {count - len(problems)} of {count} pass", flush=True)
        failures.extend(problems)

    stored = []
    for part in flags.parts:
        if part == "programs":
            report(part, *old_programs.check(old, new))
            continue
        folders = stored_files.recorded(old, GROUPS[part], flags.cache.resolve() / part)
        chosen = [folder for folder in folders if flags.pattern.search(folder.name)]
        report(part, len(chosen), stored_files.check(new, chosen))
        stored += folders
    if GROUPS.keys() <= set(flags.parts):
        report("ops and attributes that some file holds", *op_coverage.check(old, stored))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
