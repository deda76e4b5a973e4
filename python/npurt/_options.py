"""Keyword arguments as the C API's options."""

from collections.abc import Mapping

from npurt import _native
from npurt._error import Error

OptionValue = str | int | bool | Mapping[str, str] | list[str] | tuple[str, ...]


def _text_of(value: OptionValue) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Mapping):
        return ",".join(f"{source}={target}" for source, target in value.items()) or "none"
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)


def option_texts(options: Mapping[str, OptionValue]) -> dict[str, str]:
    return {key: _text_of(value) for key, value in options.items()}


def native_options(options: Mapping[str, OptionValue]) -> _native.Options:
    native = _native.Options()
    native.enable_log()
    for key, text in option_texts(options).items():
        if "\0" in key + text:
            raise Error(f"the option {key!r} holds a null character")
        native.set(key, text)
    return native
