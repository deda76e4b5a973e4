"""Pairwise testing: few combinations of options that still hold every two choices together."""

import itertools
import random
from types import SimpleNamespace

DRAWS = 3000


def covering(options, is_valid=lambda case: True):
    """`options` lists each option's choices. A case has one attribute for each option."""
    generator = random.Random(0)
    candidates = []
    for _ in range(DRAWS):
        case = {name: generator.choice(choices) for name, choices in options.items()}
        if is_valid(SimpleNamespace(**case)):
            candidates.append((case, set(itertools.combinations(case.items(), 2))))
    missing = set().union(*(pairs for _, pairs in candidates))
    while missing:
        case, pairs = max(candidates, key=lambda candidate: len(candidate[1] & missing))
        missing -= pairs
        yield SimpleNamespace(**case)
