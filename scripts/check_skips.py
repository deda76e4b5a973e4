"""Fails where the last ctest run skipped a test that tests/allowed_skips.txt does not list.

usage: check_skips.py BUILD_FOLDER
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# How unittest -v, pytest -rs and a script that skips itself give a reason.
REASON = re.compile(
    r"\.\.\. skipped ['\"](.*)['\"]$|^SKIPPED \[\d+\] \S+ (.*)|^(?:SKIPPED|skipped): (.*)", re.M
)
# How unittest, pytest and doctest close.
COUNT = re.compile(r"skipped=(\d+)\)|[ \n](\d+) skipped")


def skips_in(log: str) -> list[str]:
    """Each as TEST: REASON."""
    skips = []
    for name, output in re.findall(r"^\d+/\d+ Test: (\S+)$(.*?)^<end of output>", log, re.M | re.S):
        reasons = {"".join(groups) for groups in REASON.findall(output)}
        count = sum(int("".join(groups)) for groups in COUNT.findall(output))
        if count and not reasons:
            reasons = {f"{count} without a reason"}
        skips += [f"{name}: {reason}" for reason in sorted(reasons)]
    return skips


def main(build: Path) -> int:
    log = (build / "Testing/Temporary/LastTest.log").read_text(errors="replace")
    lines = (ROOT / "tests/allowed_skips.txt").read_text().splitlines()
    allowed = [line for line in lines if line and not line.startswith("#")]
    shared = ROOT.parent / "shared"
    if not shared.is_dir():
        allowed.append(f".*{re.escape(str(shared))}.*")
    refused = 0
    for skip in skips_in(log):
        is_allowed = any(re.fullmatch(pattern, skip) for pattern in allowed)
        print("skipped:" if is_allowed else "MUST NOT BE SKIPPED:", skip)
        refused += not is_allowed
    return 1 if refused else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
