"""Markdown tables, printed a row at a time."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def percent(share: float | None, decimals: int = 0) -> str:
    return "-" if share is None else f"{share:.{decimals}%}"


def megabytes(size: float | None) -> str:
    return "-" if size is None else f"{size / 1e6:.1f}"


def verdict(passed: bool) -> str:
    return "yes" if passed else "**no**"


def print_cells(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print_cells(*titles)
    print_cells("---", *["--:"] * (len(titles) - 1))


class FailedRows:
    """Lets a table go on past a row that cannot be measured."""

    def __init__(self) -> None:
        self.exit_status = 0

    @contextmanager
    def row(self, *labels: object) -> Iterator[None]:
        try:
            yield
        except (AssertionError, OSError, RuntimeError, ValueError) as error:
            self.exit_status = 1
            print(f"{labels[0]}: {error}", file=sys.stderr)
            print_cells(*labels, "**failed**")
