"""What the SDK gives a user: `cmake --install`, the archive and the Debian package."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from chat_models import reciter
from harness import BUILD, DIGIT, DIGITS, CommandTest, np

PROGRAM = """
#include <npurt_tasks.hpp>
int main(int, char** argv) {
  npu::Chat chat((npu::Generator(argv[2])));
  npu::Sampling sampling;
  sampling.max_tokens = 2;
  chat.send("Hi", sampling);
  return npu::Model(argv[1]).inputs().at(0).rank == 4 && chat.read() == "xx" ? 0 : 1;
}
"""
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|libc|libdl|libgcc_s|libm|libpthread|libstdc\+\+)\.so")


class SdkTest(CommandTest):
    def tool(self, name, *arguments):
        return self.call(shutil.which(name), *arguments).stdout

    def pkg_config(self, prefix, package):
        folder = next(prefix.rglob("pkgconfig"))
        with mock.patch.dict(os.environ, PKG_CONFIG_PATH=str(folder)):
            return shlex.split(self.tool("pkg-config", "--cflags", "--libs", package))

    def check_example_through_pkg_config(self, prefix):
        source = prefix / "share/npurt/examples/classify.c"
        for package in ("npurt", "npurt-static"):
            self.tool("cc", "-std=c99", *STRICT, source, *self.pkg_config(prefix, package))
            self.assertIn("digit 7", self.call(self.folder / "a.out", DIGITS, DIGIT).stdout)
            self.assertEqual("libnpurt.so.1" in self.needs("a.out"), package == "npurt")
        for package in ("npurt-tasks", "npurt-tasks-static"):
            self.tool(
                "cc",
                "-std=c99",
                *STRICT,
                source.with_stem("chat"),
                *self.pkg_config(prefix, package),
            )
            self.check_chat(self.folder / "a.out")
            self.assertEqual("libnpurt_tasks.so.1" in self.needs("a.out"), package == "npurt-tasks")

    def check_chat(self, program):
        printed = self.call(program, reciter(self.folder / "reciter", ["x"]), "Hi").stdout
        self.assertEqual(printed, "x" * 40 + "\n")

    def needs(self, file):
        return re.findall(r"NEEDED.*\[(.*)\]", self.tool("readelf", "-d", file))


class InstallTest(SdkTest):
    def test_commands_and_programs_run_from_a_moved_prefix(self):
        self.tool("cmake", "--install", BUILD, "--prefix", "first")
        prefix = (self.folder / "first").rename(self.folder / "moved")
        self.call(prefix / "bin/npu-convert", DIGITS, "-o", "m.fb")
        self.check_example_through_pkg_config(prefix)
        (self.folder / "main.cc").write_text(PROGRAM)
        self.tool("c++", "-std=c++11", *STRICT, "main.cc", *self.pkg_config(prefix, "npurt-tasks"))
        self.call(self.folder / "a.out", "m.fb", "reciter")


class PackagesTest(SdkTest):
    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        settings = ["--config", BUILD / "CPackConfig.cmake", "-DCPACK_DEBIAN_COMPRESSION_TYPE=none"]
        subprocess.run(["cpack", *settings], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        subprocess.run(["tar", "xf", next(folder.glob("*.tar.gz"))], cwd=folder, check=True)
        cls.prefix = next(path for path in folder.glob("npurt-*") if path.is_dir())
        cls.library = next(cls.prefix.rglob("libnpurt.so"))
        cls.deb = next(folder.glob("*.deb"))

    def test_the_examples_build_through_cmake(self):
        share = self.prefix / "share/npurt"
        self.tool(
            "cmake", "-S", share / "examples", "-B", ".", f"-DCMAKE_PREFIX_PATH={self.prefix}"
        )
        self.tool("cmake", "--build", ".")
        sample = (share / "sample/digits.onnx", share / "sample/digit.npy")
        for program in ("classify", "classify_static"):
            self.assertIn("digit 7", self.call(self.folder / program, *sample).stdout)
        for program in ("chat", "chat_static"):
            self.check_chat(self.folder / program)

        x = np.array([[1, 2], [-1, 0.5]])
        self.call(
            self.prefix / "bin/npu-run", "dense.fb", "-i", self.array("x.npy", x), "-o", "out"
        )
        powers = np.exp(x @ [[1, 0, -1], [2, 0.5, 0]] + [0, 1, 2])
        np.testing.assert_allclose(self.output(), powers / powers.sum(1, keepdims=True), rtol=1e-5)

    def test_the_example_builds_through_pkg_config(self):
        self.check_example_through_pkg_config(self.prefix)

    def test_the_archive_carries_what_it_needs(self):
        for file in [*self.prefix.glob("bin/*"), *self.library.parent.glob("libnpurt*.so")]:
            for name, place in re.findall(r"(\S+) => (\S+)", self.tool("ldd", file)):
                if not SYSTEM_LIBRARY.match(name):
                    self.assertTrue(Path(place).resolve().is_relative_to(self.prefix), name)
        self.assertIn("Intel", (self.prefix / "share/doc/npurt/licences/tbb.txt").read_text())

    def test_the_libraries_export_exactly_what_their_headers_declare(self):
        for name, function in (("npurt", "npurt_session_run"), ("npurt_tasks", "npurt_chat_next")):
            header = (self.prefix / f"include/{name}.h").read_text()
            declared = re.findall(r"^NPURT_API [^(]*\b(npurt_\w+)\(", header, re.MULTILINE)
            self.assertIn(function, declared)
            shared = self.library.with_stem(f"lib{name}")
            static = shared.with_suffix(".a")
            for table, library in (("--dynamic", shared), ("--extern-only", static)):
                symbols = self.tool("nm", table, "--defined-only", "--just-symbols", library)
                self.assertCountEqual(symbols.split(), declared)
            self.assertNotIn("COMDAT", self.tool("readelf", "--section-groups", static))
        for file in (self.library, self.prefix / "bin/npu-run"):
            self.assertNotRegex(" ".join(self.needs(file)), "pcre|utf8proc")
        self.assertRegex(
            self.tool("readelf", "-d", self.library), r"(?s)\[libnpurt.so.1\].*NODELETE"
        )

    def test_the_library_is_small_and_keeps_its_baseline(self):
        self.assertLessEqual(self.library.stat().st_size, 6_000_000)
        if os.confstr("CS_GNU_LIBC_VERSION") != "glibc 2.36":
            self.skipTest("the baseline is that of a build on Debian 12")
        files = [*self.prefix.glob("bin/*"), *self.library.parent.glob("npurt*/*")]
        files += [self.library, self.library.with_stem("libnpurt_tasks")]
        versions = self.tool("readelf", "--version-info", *files)
        self.assertLessEqual(max(map(int, re.findall(r"GLIBC_2\.(\d+)", versions))), 34)
        self.assertLessEqual(max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", versions))), 29)

    def test_the_debian_package_takes_its_libraries_from_the_system(self):
        self.tool("dpkg-deb", "--extract", self.deb, "root")
        prefix = self.folder / "root/usr"
        self.call(prefix / "bin/npu-run", DIGITS, "-i", DIGIT)
        self.check_example_through_pkg_config(prefix)
        depends = self.tool("dpkg-deb", "--field", self.deb, "Depends")
        for name in {
            name for file in (self.library, *prefix.glob("bin/*")) for name in self.needs(file)
        }:
            if not SYSTEM_LIBRARY.match(name):
                self.assertRegex(depends, name.replace(".so.", r"\D*"))
                self.assertEqual(list(prefix.rglob(name)), [])
