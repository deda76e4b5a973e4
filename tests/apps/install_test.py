"""What `cmake --install` gives a user."""

import re
import shutil

from harness import BUILD, DIGIT, DIGITS, CommandTest

PROGRAM = """
#include <npurt.hpp>
int main(int, char** argv) { return npu::Model(argv[1]).inputs().at(0).rank == 4 ? 0 : 1; }
"""


class InstallTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.call(shutil.which("cmake"), "--install", BUILD, "--prefix", "first")
        self.prefix = (self.folder / "first").rename(self.folder / "moved")
        self.library = next(self.prefix.rglob("libnpurt.so"))

    def build(self, compiler, standard, source):
        flags = [standard, "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{self.prefix}/include"]
        rpath = f"-Wl,-rpath,{self.library.parent}"
        self.call(shutil.which(compiler), *flags, source, self.library, rpath)
        return self.folder / "a.out"

    def test_commands_and_programs_run_from_a_moved_prefix(self):
        self.call(self.prefix / "bin/npu-convert", DIGITS, "-o", "m.fb")
        self.assertTrue((self.prefix / "share/npurt/npurt.fbs").exists())
        example = self.build("cc", "-std=c99", self.prefix / "share/npurt/examples/classify.c")
        self.assertIn("digit 7", self.call(example, "m.fb", DIGIT).stdout)
        (self.folder / "main.cc").write_text(PROGRAM)
        self.call(self.build("c++", "-std=c++11", "main.cc"), "m.fb")

    def test_the_library_exports_exactly_what_the_header_declares(self):
        header = (self.prefix / "include/npurt.h").read_text()
        declared = re.findall(r"^NPURT_API [^(]*\b(npurt_\w+)\(", header, re.MULTILINE)
        symbols = self.call(shutil.which("nm"), "-D", "--defined-only", self.library).stdout
        self.assertCountEqual([line.split()[-1] for line in symbols.splitlines()], declared)
        self.assertIn("npurt_session_run", declared)
        dynamic = self.call(shutil.which("readelf"), "-d", self.library).stdout
        self.assertIn("[libnpurt.so.1]", dynamic)
