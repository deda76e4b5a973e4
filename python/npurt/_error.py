"""The one exception that npurt raises of its own."""

# In the order of npurt.h's status codes, from 1.
_CODES = (
    "invalid_argument",
    "invalid_model",
    "unsupported",
    "io_error",
    "out_of_memory",
    "internal_error",
    "cancelled",
    "deadline_exceeded",
)


class Error(RuntimeError):
    """A failure, with the C API's message. `code` names the C API's status, in lower case."""

    __module__ = "npurt"

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code


def from_status(number: int, message: str) -> Error:
    return Error(message, _CODES[number - 1])
