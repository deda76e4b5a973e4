"""The way from a .pt2 file to a graph. The native module calls it, whoever opens the file."""

import importlib.util

from npurt import _native
from npurt._error import Error


def lower(contents: memoryview) -> _native.Graph:
    """`contents` are borrowed for the call."""
    with contents:
        if importlib.util.find_spec("torch") is None:
            problem = "it is a .pt2 file, which takes PyTorch to read; pip install 'npurt[torch]'"
            raise Error(problem, "unsupported")
        from npurt._torch.archive import load_program
        from npurt._torch.export import lower_program
        from npurt._torch.vetting import saved_name

        program, guards = load_program(contents)
    lowering, outputs = lower_program(program, guards, saved_name)
    return lowering.release(outputs)
