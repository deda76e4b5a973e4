"""The catalogue's models as suites on a benchmark's command line."""

import argparse
from collections.abc import Callable

from bench.lib.cases import SURVEYED, Case, CommandLine
from bench.models.catalogue import CATALOGUE, Entry

SUITES: dict[str, Callable[[Entry], bool]] = {
    "catalogue": lambda entry: True,
    "profiled": lambda entry: not entry.is_held_out,
    "held-out": lambda entry: entry.is_held_out,
}


def entry_of(case: Case) -> Entry | None:
    """Goes by the name alone, so that a held-out model is known in any folder."""
    return CATALOGUE.get(case.folder.name)


def is_held_out(case: Case) -> bool:
    entry = entry_of(case)
    return entry is not None and entry.is_held_out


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
