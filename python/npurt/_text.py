"""Text and token ids as the native module takes them."""

import operator
from collections.abc import Iterable

from npurt._error import Error


def checked_text(text: str, parameter: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"'{parameter}' takes a str, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Error(
            f"'{parameter}' has a lone surrogate at {error.start}, so it is no text"
        ) from None
    return text


def checked_ids(ids: Iterable[int], parameter: str) -> list[int]:
    if isinstance(ids, bytes | bytearray):
        raise TypeError(f"'{parameter}' takes no bytes")
    numbers = list(map(operator.index, ids))
    if numbers and not 0 <= min(numbers) <= max(numbers) < 2**31:
        raise Error(f"'{parameter}' holds a number that is no token id")
    return numbers
