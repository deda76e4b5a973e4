"""From a list of execution providers to one of npurt's devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from npurt._model import devices
from npurt.onnxruntime import _errors
from npurt.onnxruntime._environment import CPU_PROVIDER, CUDA_PROVIDER

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions = Sequence[Mapping[Any, Any]] | None


def _with_options(providers: Providers, options: ProviderOptions) -> dict[str, Mapping[Any, Any]]:
    if providers is None:
        return {}
    if not isinstance(providers, Sequence):
        raise ValueError("'providers' must be a sequence")
    if options is not None and (
        not isinstance(options, Sequence) or len(options) != len(providers)
    ):
        raise ValueError("'provider_options' must have a dict for each of 'providers'")
    listed: dict[str, Mapping[Any, Any]] = {}
    for index, provider in enumerate(providers):
        match (
            (provider, options[index] if options else {}) if isinstance(provider, str) else provider
        ):
            case (str() as name, Mapping() as own):
                listed.setdefault(name, own)
            case _:
                raise ValueError(f"the provider {provider!r} is no name with a dict of options")
    return listed


def prefers_cuda(providers: Providers, options: ProviderOptions) -> bool:
    """Warns of the providers that npurt lacks, as ONNX Runtime does, and passes over them."""
    usable = [CUDA_PROVIDER, CPU_PROVIDER] if "cuda" in devices() else [CPU_PROVIDER]
    listed = _with_options(providers, options)
    for name in listed:
        if name not in usable:
            message = f"Specified provider '{name}' is not in available provider names: {usable}"
            warnings.warn(message, stacklevel=4)
    if next((name for name in listed if name in usable), None) != CUDA_PROVIDER:
        return False
    if str(listed[CUDA_PROVIDER].get("device_id", 0)) != "0":
        raise _errors.NotImplemented("npurt runs on GPU 0; choose it with CUDA_VISIBLE_DEVICES")
    return True
