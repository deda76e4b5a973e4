"""Reads a .pt2 file without running code from it.

`torch.export.load` unpickles whatever an archive holds, and loads its shared libraries. So it is
given a new archive, of the raw weights and the vetted program alone.
"""

import io
import json
import math
import zipfile

import sympy
import torch

from npurt._error import Error
from npurt._torch.saved_guards import saved_guards
from npurt._torch.vetting import saved_name, untrusted, vetted

_PROGRAM = "models/model.json"
# Each folder's list, and how the names of its raw tensors start.
_TENSORS = {
    "data/weights/": ("model_weights_config.json", "weight_"),
    "data/constants/": ("model_constants_config.json", "tensor_"),
}
_VERSIONS = ("archive_format", "archive_version", "byteorder", ".data/version")
# PyTorch compresses nothing, but a file may have been zipped again.
_MOST_EXPANSION = 16
_FREE_BYTES = 1 << 28


def _vetted_members(archive: zipfile.ZipFile) -> tuple[io.BytesIO, list[str]]:
    """The new archive, and the program's conditions on sizes."""
    root = archive.namelist()[0].partition("/")[0]
    names = {name.removeprefix(f"{root}/"): name for name in archive.namelist()}
    if "serialized_exported_program.json" in names or "data/weights/model.pt" in names:
        raise untrusted("it is from PyTorch 2.8 or earlier, whose weights are a pickle")
    if _PROGRAM not in names:
        raise Error("it holds no program called 'model', as torch.export.save writes it")
    program = json.loads(archive.read(names[_PROGRAM]))
    written = io.BytesIO()
    with zipfile.ZipFile(written, "w") as result:
        for name in _VERSIONS:
            result.writestr(f"model/{name}", archive.read(names[name]))
        result.writestr(f"model/{_PROGRAM}", json.dumps(vetted(program)))
        result.writestr("model/data/sample_inputs/model.pt", b"")
        for folder, (listing, prefix) in _TENSORS.items():
            tensors = vetted(json.loads(archive.read(names[folder + listing])))
            result.writestr(f"model/{folder}{listing}", json.dumps(tensors))
            for alias, tensor in tensors["config"].items():
                name, path = saved_name(alias), tensor["path_name"]
                if tensor["use_pickle"] is not False or not path.removeprefix(prefix).isdecimal():
                    raise untrusted(f"'{name}' is a pickle, which could run code as it loads")
                # PyTorch would make zeros of it.
                if archive.getinfo(names[folder + path]).file_size == 0 and math.prod(
                    size["as_int"] for size in tensor["tensor_meta"]["sizes"]
                ):
                    raise Error(f"'{name}' was saved without its elements")
            for path in {tensor["path_name"] for tensor in tensors["config"].values()}:
                result.writestr(f"model/{folder}{path}", archive.read(names[folder + path]))
    written.seek(0)
    return written, program.get("guards_code", [])


def load_program(contents: memoryview) -> tuple[torch.export.ExportedProgram, list[sympy.Basic]]:
    """The program, whose weights have aliases, and what its tracing assumed of sizes."""
    try:
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > _FREE_BYTES + _MOST_EXPANSION * len(contents):
                raise Error(f"it unpacks to over {_MOST_EXPANSION} times its size", "unsupported")
            members, guards = _vetted_members(archive)
        program = torch.export.load(members)
        return program, saved_guards(program, guards)
    except (Error, MemoryError):
        raise
    except Exception as error:  # PyTorch's loader has no class of its own for a bad file.
        problem = f"it is damaged, or PyTorch {torch.__version__} cannot read it"
        raise Error(f"{problem} ({type(error).__name__}: {error})") from error
