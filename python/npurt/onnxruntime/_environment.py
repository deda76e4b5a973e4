"""What holds for the whole process."""

import logging
import operator

from npurt import __version__

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"

# For the sessions that are made from now on.
seed: int | None = None


def get_version_string() -> str:
    """The release of ONNX Runtime whose API this follows, since programs compare it."""
    return "1.32.0"


def get_build_info() -> str:
    return f"npurt {__version__}"


def get_device() -> str:
    return "CPU"


def get_available_providers() -> list[str]:
    """Without CUDA's, which runs if asked for: programs that see it here bind a GPU's memory."""
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CUDA_PROVIDER, CPU_PROVIDER]


def set_seed(value: int, /) -> None:
    global seed
    seed = operator.index(value) % 2**64


def set_default_logger_severity(severity: int, /) -> None:
    """From 0, which is verbose, to 4, which is fatal."""
    levels = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)
    if severity not in range(len(levels)):
        raise RuntimeError(f"the severity is {severity}, but must be from 0 to 4")
    logging.getLogger("npurt").setLevel(levels[severity])


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """npurt's log has no finer levels."""


def enable_telemetry_events() -> None:
    """npurt has no telemetry."""


def disable_telemetry_events() -> None:
    """npurt has no telemetry."""


def preload_dlls(*arguments: object, **keywords: object) -> None:
    """A device's libraries are loaded with the first model on it."""
