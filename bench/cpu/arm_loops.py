#!/usr/bin/env python3
"""Estimates with llvm-mca how near each of Arm's product loops comes to a core's peak.

It cross-compiles the micro-kernels, and takes each one's inner loop from the object code: that of
its tallest tile, with all operands in the first-level cache. The peak is the rate at which the same
model runs that loop's multiplying instruction alone. A loop is shown on the cores that take it.
What comes before and after it is left out, such as the scaling of each group of quantized weights.

Exit status: 0 if every loop was found and estimated, 1 if not, 2 on wrong usage.
"""

import argparse
import functools
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench import ROOT
from bench.lib.table import percent, print_cells, print_header

BUILD = ROOT / "build-arm"
OBJECTS = "backends/CMakeFiles/npurt_backends.dir/cpu/gemm/simd/{}.cc.o"
ITERATIONS = 50

# The little cores first. LLVM 19 models the Cortex-A72 as an A57, and later ones as these.
LITTLE = ("cortex-a53", "cortex-a55", "cortex-a510")
BIG = ("cortex-a72", "neoverse-n1", "neoverse-n2", "neoverse-v1", "neoverse-v2")
CORES = LITTLE + BIG
WITHOUT_DOT = ("cortex-a53", "cortex-a72")
ONLY_DOT = ("cortex-a55", "neoverse-n1")
WITH_DOT = tuple(core for core in CORES if core not in WITHOUT_DOT)
WITH_MATRICES = tuple(core for core in WITH_DOT if core not in ONLY_DOT)

# What each multiplies with. The first operand's register is left open.
FMLA = "fmla v{}.4s, v0.4s, v1.s[0]"
FMLA_F16 = "fmla v{}.8h, v0.8h, v1.h[0]"
SDOT = "sdot v{}.4s, v0.16b, v1.16b"
SMULL = "smull v{}.8h, v0.8b, v1.8b"
SMMLA = "smmla v{}.4s, v0.16b, v1.16b"
BFMMLA = "bfmmla v{}.4s, v0.8h, v1.8h"


@dataclass(frozen=True)
class Loop:
    name: str
    source: str
    function: str  # A pattern for its demangled name.
    instruction: str
    cores: tuple[str, ...] = CORES
    # Where it is not 1, the loop around it counts too, which has so many of its trips.
    trips: int = 1


def weight_only(name: str, function: str, instruction: str, cores: tuple[str, ...]) -> Loop:
    return Loop(name, f"{name.split('_')[0]}_panels", function, instruction, cores)


LOOPS = [
    Loop("float_neon, depths in runs", "panel_kernels", "product_tile<6, 4, true>", FMLA),
    Loop("float_neon, any depths", "panel_kernels", "product_tile<6, 4, false>", FMLA),
    Loop("f16_neon_fp16", "arm_f16_panels", "f16_rows", FMLA_F16, WITH_DOT, trips=4),
    Loop("bf16_neon_bf16", "arm_matrix_panels", "bfmmla_half_panel", BFMMLA, WITH_MATRICES),
    Loop("int8_neon_i8mm", "arm_matrix_panels", "smmla_half_panel", SMMLA, WITH_MATRICES),
    Loop("int8_neon_dot", "int8_panels", "sdot_tiles<12", SDOT, ONLY_DOT),
    Loop("int8_neon, 6-bit weights", "int8_panels", r"DotForm\)1, false, 4", SMULL, WITHOUT_DOT),
    Loop("int8_neon, 8-bit weights", "int8_panels", r"DotForm\)3, false, 4", SMULL, WITHOUT_DOT),
    weight_only("widening_neon", "Widened::tile<6>", FMLA, CORES),
    weight_only("widening_neon, few rows of float16", "::F16>::tile<6>", FMLA, CORES),
    weight_only("blockwise_neon_dot, int4", "UnpackedNibbles<true>::tile<6>", SDOT, WITH_DOT),
    weight_only("blockwise_neon_dot, int8", "Bytes<true, true> ?>::tile<4>", SDOT, WITH_DOT),
    weight_only("blockwise_neon, int4", "UnpackedNibbles<false>::tile<6>", SMULL, WITHOUT_DOT),
    weight_only("blockwise_neon, int8", "Bytes<true, false> ?>::tile<4>", SMULL, WITHOUT_DOT),
]

Code = list[tuple[int, str]]  # Addresses and instructions.


def output_of(*command: str | Path, text: str | None = None) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


@functools.cache
def functions_of(source: str) -> dict[str, Code]:
    flags = ["--disassemble", "--demangle", "--no-show-raw-insn"]
    listing = output_of("aarch64-linux-gnu-objdump", *flags, BUILD / OBJECTS.format(source))
    functions: dict[str, Code] = {}
    code: Code = []
    for line in listing.splitlines():
        if header := re.fullmatch(r"[0-9a-f]+ <(.*)>:", line):
            code = functions.setdefault(header[1], [])
        elif instruction := re.match(r"\s+([0-9a-f]+):\t([^</]*)", line):
            code.append((int(instruction[1], 16), " ".join(instruction[2].split())))
    return functions


BRANCH = re.compile(r"((?:b|b\.\w+|[ct]bn?z) (?:.*, )?)([0-9a-f]+)")


def loops_of(code: Code) -> list[range]:
    """The addresses from each backward branch's target up to that branch."""
    branches = [(address, BRANCH.fullmatch(text)) for address, text in code]
    spans = [range(int(branch[2], 16), address + 1) for address, branch in branches if branch]
    return [span for span in spans if span]


def holds(outer: range, inner: range) -> bool:
    return outer != inner and inner[0] in outer and inner[-1] in outer


def multiplies(lines: list[str], instruction: str) -> int:
    opcodes = {instruction.split()[0]}
    if instruction == SMULL:
        opcodes |= {"smull2", "smlal", "smlal2"}
    return sum(line.split()[0] in opcodes for line in lines)


def instructions_in(code: Code, span: range) -> list[str]:
    """With their branches' targets left out, which llvm-mca does not follow."""
    lines = [text for address, text in code if address in span]
    return [f"{branch[1]}." if (branch := BRANCH.fullmatch(line)) else line for line in lines]


def body_of(loop: Loop) -> list[str]:
    found = []
    for name, code in functions_of(loop.source).items():
        spans = loops_of(code) if re.search(loop.function, name) else []
        found += [(code, span) for span in spans if not any(holds(span, other) for other in spans)]
    if not found:
        sys.exit(f"{loop.name}: {loop.source}.cc has no loop in a function like {loop.function}")
    # Of loops with as many multiplications, the longer is for the last steps.
    code, inner = max(
        found, key=lambda one: (multiplies(instructions_in(*one), loop.instruction), -len(one[1]))
    )
    if loop.trips == 1:
        return instructions_in(code, inner)
    outer = min((span for span in loops_of(code) if holds(span, inner)), key=len)
    return (
        instructions_in(code, range(outer.start, inner.start))
        + instructions_in(code, inner) * loop.trips
        + instructions_in(code, range(inner.stop, outer.stop))
    )


def share_of_peak(mca: str, core: str, body: list[str], instruction: str) -> float:
    def rate(lines: list[str]) -> float:
        flags = ["-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
        report = output_of(mca, *flags, "-all-views=false", "-summary-view", text="\n".join(lines))
        return multiplies(lines, instruction) / int(report.split("Total Cycles:")[1].split()[0])

    return rate(body) / rate([instruction.format(register) for register in range(8, 32)] * 4)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-k", default="", metavar="TEXT", help="only loops with this in their name")
    parser.add_argument("--mca", help="the llvm-mca to use; default: Debian's of LLVM 19")
    parser.add_argument(
        "--show", action="store_true", help="print each loop's instructions instead"
    )
    arguments = parser.parse_args()
    loops = [loop for loop in LOOPS if arguments.k in loop.name]
    if not loops:
        parser.error(f"no loop has '{arguments.k}' in its name")

    if arguments.mca is None:
        output_of(ROOT / "scripts/install_packages.sh", "mca")
    if not (BUILD / "build.ninja").exists():
        output_of(ROOT / "scripts/configure_arm.sh")
    targets = sorted({OBJECTS.format(loop.source) for loop in loops})
    subprocess.run(["ninja", "--quiet", "-C", BUILD, *targets], stdout=sys.stderr, check=True)

    if arguments.show:
        for loop in loops:
            print(f"// {loop.name}", *body_of(loop), sep="\n")
        return 0
    print_header("Loop", *CORES)
    for loop in loops:
        body = body_of(loop)
        shares = {
            core: share_of_peak(arguments.mca or "llvm-mca-19", core, body, loop.instruction)
            for core in loop.cores
        }
        print_cells(loop.name, *(percent(shares.get(core)) for core in CORES))
    return 0


if __name__ == "__main__":
    sys.exit(main())
