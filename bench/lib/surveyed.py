"""The catalogue's models as suites on a benchmark's command line."""

import argparse
import re
from collections.abc import Callable

from bench.lib.cases import SURVEYED, Case, CommandLine
from bench.models.catalogue import CATALOGUE, STUDIED, Entry, family_hash
from data_sets import TFLITE_FILE

# The catalogue has these of MLPerf Tiny's models among those that are profiled.
STUDIED_TFLITE = {"anomaly", "keywords", "person"}
SUITES: dict[str, Callable[[Entry], bool]] = {
    "catalogue": lambda entry: True,
    "profiled": lambda entry: not entry.is_held_out,
    "held-out": lambda entry: entry.is_held_out,
}


def entry_of(case: Case) -> Entry | None:
    """Goes by the name alone, so that a held-out model is known in any folder."""
    return CATALOGUE.get(case.folder.name)


def is_held_out(case: Case) -> bool:
    if entry := entry_of(case):
        return entry.is_held_out
    # A TFLite file's family is the first word of its name.
    family = re.split("[^a-z]", case.folder.name.lower())[0]
    return (
        case.model.name == TFLITE_FILE
        and family not in STUDIED | STUDIED_TFLITE
        and family_hash(family) < 0x10000 // 4
    )


class SurveyCommandLine(CommandLine):
    def __init__(self, description: str, threads: str, models: str) -> None:
        super().__init__(description, threads, models, own_suites=SUITES)
        self.add_argument(
            "-k", metavar="TEXT", default="", help="only the models whose name contains this"
        )

    def parse(self) -> argparse.Namespace:
        """A suite's models are among the `cases` even where they were not exported."""
        args = super().parse()
        suites = [SUITES[name] for name in args.models if name in SUITES]
        entries = [entry for entry in CATALOGUE.values() if any(takes(entry) for takes in suites)]
        cases = dict.fromkeys([*args.cases, *(Case(SURVEYED / entry.name, 0) for entry in entries)])
        args.cases = [case for case in cases if args.k in str(case)]
        if not args.cases:
            self.error(f"no model's name contains {args.k}")
        return args
