"""The keywords that say how a reply's tokens are chosen."""

import operator
from collections.abc import Iterable
from typing import TypedDict

from npurt import _native
from npurt._error import Error
from npurt._text import checked_ids, checked_text

_MODEL_DEFAULT = -1


class Sampling(TypedDict, total=False):
    """What is left out, or None, is as in the model's generation_config.json."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Iterable[str] | None
    stop_tokens: Iterable[int] | None
    ignore_end: bool | None


def _whole(name: str, value: int | None, bits: int = 63) -> int:
    if value is not None and not 0 <= operator.index(value) < 2**bits:
        raise Error(f"{name} is {value}, but it must be from 0 to 2^{bits} - 1")
    return _MODEL_DEFAULT if value is None else operator.index(value)


def _real(name: str, value: float | None) -> float:
    if value is not None and value < 0:
        raise Error(f"{name} is {value}, but it cannot be negative")
    return _MODEL_DEFAULT if value is None else float(value)


def native_sampling(given: Sampling) -> _native.Sampling:
    if unknown := given.keys() - Sampling.__annotations__:
        known = ", ".join(Sampling.__annotations__)
        raise TypeError(f"there is no keyword '{min(unknown)}'; there are {known}")
    seed, stop, stop_tokens = given.get("seed"), given.get("stop"), given.get("stop_tokens")
    return _native.Sampling(
        _whole("max_tokens", given.get("max_tokens")),
        _real("temperature", given.get("temperature")),
        _whole("top_k", given.get("top_k")),
        _real("top_p", given.get("top_p")),
        _real("min_p", given.get("min_p")),
        _real("repetition_penalty", given.get("repetition_penalty")),
        _whole("seed", seed or 0, bits=64),
        seed is not None,
        bool(given.get("ignore_end")),
        [checked_text(text, "stop") for text in ([stop] if isinstance(stop, str) else stop or ())],
        [] if stop_tokens is None else checked_ids(stop_tokens, "stop_tokens"),
    )
