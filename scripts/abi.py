#!/usr/bin/env python3
"""Checks that the C headers still serve programs that were built against their recorded ABIs.

The record has one line for each function, constant, type and field, as the compiler sees it. Lines
may be added. None may change or vanish.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RECORDS = {
    ROOT / "runtime/include/npurt.h": ROOT / "runtime/c_api/abi.txt",
    ROOT / "tasks/include/npurt_tasks.h": ROOT / "tasks/c_api/abi.txt",
}
COMPILER = os.environ.get("CXX", "c++").split()

# Demangled types name no parameters and no aliases, so renaming those changes no line.
PROBE = """
#include <cxxabi.h>
#include <cstdio>
#include <typeinfo>
#define TYPE(type) abi::__cxa_demangle(typeid(type).name(), nullptr, nullptr, nullptr)
#define FUNCTION(name) std::printf("function " #name ": %s\\n", TYPE(decltype(name)));
#define CONSTANT(name) std::printf("constant " #name ": %lld\\n", static_cast<long long>(name));
#define TYPEDEF(name) std::printf("typedef " #name ": %s\\n", TYPE(name));
#define STRUCT(name) std::printf("struct " #name ": %zu bytes\\n", sizeof(name));
#define FIELD(name, field) std::printf("field " #name "." #field ": at %zu, %s\\n", \\
                                       offsetof(name, field), TYPE(decltype(name::field)));
"""


def declared_name(declaration: str) -> str:
    """The name in `T name`, `T name[3]` or `T (*name)(parameters)`."""
    found = re.search(r"\(\s*\*\s*(\w+)\s*\)|(\w+)\s*(?:\[\w*\]\s*)*$", declaration)
    if found is None:
        sys.exit(f"abi.py cannot read the declaration '{declaration.strip()}'")
    return found[1] or found[2]


def probe_statements(header: str) -> list[str]:
    code = re.sub(r"/\*.*?\*/|^#(?:.*?[^\\])$", "", header, flags=re.DOTALL | re.MULTILINE)
    statements = [f"FUNCTION({name})" for name in re.findall(r"NPURT_API[^(]*?(\w+)\(", code)]
    for body in re.findall(r"\benum\b[^{;]*\{(.*?)\}", code, re.DOTALL):
        statements += [f"CONSTANT({name})" for name in re.findall(r"(?:^|,)\s*(\w+)", body)]
    for alias in re.findall(r"\btypedef (?!struct \w+ \w+;)([^{;]*);", code):
        statements.append(f"TYPEDEF({declared_name(alias)})")
    for name, body in re.findall(r"\bstruct\s+(\w+)\s*\{(.*?)\}", code, re.DOTALL):
        statements.append(f"STRUCT({name})")
        statements += [f"FIELD({name}, {declared_name(field)})" for field in body.split(";")[:-1]]
    return statements


def parse(text: str) -> dict[str, str]:
    return dict(line.split(": ", 1) for line in text.splitlines())


def abi_of(header: Path) -> dict[str, str]:
    statements = "\n".join(probe_statements(header.read_text()))
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "probe")
        command = [
            *COMPILER,
            "-x",
            "c++",
            f"-I{ROOT}/runtime/include",
            "-include",
            str(header),
            "-o",
            str(probe),
            "-",
        ]
        subprocess.run(
            command, input=f"{PROBE}int main() {{\n{statements}\n}}", text=True, check=True
        )
        return parse(subprocess.check_output([probe], text=True))


def number(fact: str) -> int:
    """A struct's size or a field's offset."""
    return int(re.findall(r"\d+", fact)[0])


def breaks(recorded: dict[str, str], current: dict[str, str]) -> list[str]:
    found = []
    for name, old in recorded.items():
        new = current.get(name)
        if new is None:
            found.append(f"{name} is gone")
        elif new != old and not (name.startswith("struct ") and number(new) > number(old)):
            found.append(f"{name} was '{old}' and is '{new}'")
    # `struct_size` could not tell whether a caller has set a field that lies in the old padding.
    for name, new in current.items():
        owner = recorded.get(re.sub(r"^field (\w+)\..*", r"struct \1", name))
        if name not in recorded and owner is not None and number(new) < number(owner):
            found.append(f"{name} is new, but lies within the recorded {owner}")
    return found


def check(header: Path, file: Path, records: bool) -> int:
    recorded = parse(file.read_text())
    current = abi_of(header.resolve())
    if found := breaks(recorded, current):
        print("The ABI is broken:", *found, sep="\n  ", file=sys.stderr)
        print("Keep what was released, and add a new name or a field at the end.", file=sys.stderr)
        return 1
    if records:
        file.write_text("".join(f"{name}: {fact}\n" for name, fact in current.items()))
    elif added := [name for name in current if name not in recorded]:
        print("Not yet recorded (scripts/abi.py --record):", *added, sep="\n  ")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--header", type=Path, help="check this one alone, against --file")
    parser.add_argument("--file", type=Path, default=next(iter(RECORDS.values())))
    parser.add_argument("--record", action="store_true", help="add what is new, if nothing broke")
    arguments = parser.parse_args()
    records = {arguments.header: arguments.file} if arguments.header else RECORDS
    return max(check(header, file, arguments.record) for header, file in records.items())


if __name__ == "__main__":
    sys.exit(main())
