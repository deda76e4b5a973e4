"""Runs the old release's examples, and the code in its README and manual, on the new build.

Each program runs in a folder of its own with the files that it names, where the .fb files are the
old build's. A C or C++ fragment is put, as it stands, into one of the frames in frames/.
The example generate.py is left out, as all that it does with npurt is to start generate.cc.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import networks
from builds import Failure, in_parallel, run
from model_case import by_onnxruntime, floats, np, onnx, write_data_set
from networks import model_of
from PIL import Image

FRAMES = Path(__file__).with_name("frames")
DECODER = "tests/apps/decoders/tiny_llama"
# The lines of the manual that run a command. The others install, build, export or measure.
COMMAND = re.compile(r"^(?:build/bin/(?=npu-))?((?:npu-|flatc |cc |\./classify ).*)", re.M)
# They need a GPU or a download.
LEFT_OUT = re.compile(r"--device cuda|smollm2")

# Each block of Python: what comes before it, and what must hold after it.
PYTHON = {
    "README.md": [
        (
            "import numpy as np, torch\n"
            "array = np.load('input.npy')\n"
            "module, example = torch.nn.Linear(4, 3).eval(), torch.randn(2, 4)",
            "assert np.allclose(scores, np.load('scores.npy'), 1e-3, 1e-4)\n"
            "with torch.no_grad():\n"
            "    for got in fast(example), *npurt.load('module.fb').run(example):\n"
            "        assert np.allclose(got, module(example), 1e-3, 1e-4)",
        )
    ],
    "docs/python.md": [
        ("", "assert probabilities.argmax() == 7 and model.inputs[0].shape == ('batch', 1, 8, 8)"),
        ("", "assert np.allclose(logits, np.load('logits.npy'), 1e-3, 1e-4)"),
        (
            "",
            "result = Tests('test_conv_with_strides_padding_cpu').run()\n"
            "assert result.wasSuccessful() and not result.skipped, result",
        ),
    ],
    "docs/pytorch.md": [
        ("", ""),
        (
            "exported = scores",
            "with torch.no_grad():\n"
            "    eager = module(images)\n"
            "for got in scores, exported, *npurt.load('resnet18.fb').run(images):\n"
            "    torch.testing.assert_close(\n"
            "        torch.as_tensor(got), eager[: len(got)], rtol=1e-3, atol=1e-3\n"
            "    )",
        ),
    ],
}


def blocks(page, *languages):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [text for label, text in fenced if label in languages]


def classifier():
    model = model_of(
        """net (float[batch, 3, 224, 224] image) => (float[batch, 10] scores) {
          features = Conv<strides = [8, 8]>(image, w_features)
          "/layer1/Add_output_0" = Add(features, features)
          "/layer2/Relu_output_0" = Relu("/layer1/Add_output_0")
          mean = GlobalAveragePool("/layer2/Relu_output_0")
          flat = Flatten(mean)
          scores = MatMul(flat, w_scores)
        }""",
        w_features=(32, 3, 8, 8),
        w_scores=(32, 10),
    )
    return model, floats(1, 3, 224, 224)


def write_files(old, folder):
    """Everything that the manual's programs read."""
    (folder / "models").mkdir(parents=True)
    (folder / "models/sample").symlink_to(old.source / "models/sample")
    (folder / "apps").symlink_to(old.source / "apps")
    model, image = classifier()
    for name in "model", "resnet18", "resnet50":
        onnx.save(model, folder / f"{name}.onnx")
    for name in "model", "resnet":
        old.run("npu-convert", "model.onnx", "-o", f"{name}.fb", cwd=folder)
    (scores,) = by_onnxruntime(model, {"image": image})
    for name in "folder", "samples":
        (folder / name).mkdir()
        write_data_set(folder / name / "test_data_set_0", [image], [scores])
    image.tofile(folder / "pixels.bin")
    pixels = np.random.default_rng(0).integers(256, size=(260, 300, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(folder / "cat.jpg")
    (folder / "classes.txt").write_text("".join(f"class {index}\n" for index in range(10)))
    (folder / "add.json").write_text(*blocks(old.source / "docs/model_file.md", "json"))

    text = "net (int64[1, n] input_ids, int64[1, n] attention_mask) => (y) {"
    text += " masked = Mul(input_ids, attention_mask) y = Gather(table, masked) }"
    onnx.save(model_of(text, table=(networks.VOCABULARY, 8)), folder / "text.onnx")
    old.run("npu-convert", "text.onnx", "-o", "text.fb", cwd=folder)

    text = "net (float[2, 3] x) => (float[2] y) { y = com.example.RowSums(x) }"
    model = model_of(text)
    model.opset_import.add(domain="com.example", version=1)
    onnx.save(model, folder / "sums.onnx")
    flags = "--custom-op", "com.example.RowSums"
    old.run("npu-convert", "sums.onnx", "-o", "sums.fb", *flags, cwd=folder)

    # The manual feeds it token 450, which the tiny decoders lack.
    text = """net (int64[1, n] input_ids, int64[1, n] attention_mask, int64[1, n] position_ids,
                   float[1, past, 8] "past_key_values.0") => (logits, "present.0") {
      masked = Mul(input_ids, attention_mask)
      ids = Add(masked, position_ids)
      entries = Gather(table, ids)
      "present.0" = Concat<axis = 1>("past_key_values.0", entries)
      logits = Softmax("present.0")
    }"""
    model = model_of(text, table=floats(500, 8))
    onnx.save(model, folder / "decoder.onnx")
    powers = np.exp(floats(500, 8)[None, [1, 451]])

    arrays = {"input": image, "x": image, "scores": scores, "matrix": floats(40, 50)}
    arrays |= {"ids": networks.tokens(1, 5), "mask": np.ones((1, 5), np.int64)}
    arrays["logits"] = powers / powers.sum(-1, keepdims=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    old.run("npu-format", "matrix.npy", "--to", "FRACTAL_NZ", "-o", "blocked.npy", cwd=folder)


def require_close(got, wanted, subject):
    if got.shape != wanted.shape or not np.allclose(got, wanted, 1e-3, 1e-4):
        raise Failure(f"{subject} has changed: {got} for {wanted}")


def numbers(text):
    return np.array(re.findall(r"-?\d+\.?\d*(?:e[-+]?\d+)?", text), float)


class Programs:
    def __init__(self, old, new, scratch):
        self.old, self.new, self.scratch = old, new, scratch
        self.files, self.prefix = scratch / "files", scratch / "prefix"
        write_files(old, self.files)
        run("cmake", "--install", new.folder, "--prefix", self.prefix)
        self.library = next(self.prefix.rglob("libnpurt.so")).parent

    def new_folder(self):
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        return shutil.copytree(self.files, folder, symlinks=True, dirs_exist_ok=True)

    def shell(self, lines, commands, schema):
        folder = self.new_folder()
        shutil.copy(schema, folder / "models")
        (folder / "share").symlink_to(self.prefix / "share")
        if "input_ids" in lines:
            shutil.copy(folder / "text.fb", folder / "model.fb")
        settings = {"PATH": f"{commands}:{os.environ['PATH']}"}
        settings["PKG_CONFIG_PATH"] = self.library / "pkgconfig"
        return folder, run("bash", "-euc", lines, cwd=folder, **settings)

    def command(self, line):
        """It must write the tensors that the old command writes, and print its JSON keys."""
        old = self.old.folder / "bin", self.old.source / "models/npurt.fbs"
        new = self.prefix / "bin", self.prefix / "share/npurt/npurt.fbs"
        (old_folder, old_text), (folder, text) = (self.shell(line, *side) for side in (old, new))
        for file in old_folder.rglob("*.*"):
            name = file.relative_to(old_folder)
            if not (folder / name).exists():
                raise Failure(f"it writes no {name}")
            if name.suffix == ".npy":
                require_close(np.load(folder / name), np.load(file), name)
        if "--json" in line and (lost := json.loads(old_text).keys() - json.loads(text).keys()):
            raise Failure(f"it has lost the keys {lost}")

    def fragments(self, frame, language):
        """Built with either release's headers, it must print what it does on the old library."""
        folder = self.new_folder()
        for index, block in enumerate(blocks(self.old.source / "docs/c_api.md", language)):
            (folder / f"block_{index}.inc").write_text(block)
        shutil.copy(FRAMES / f"{frame}.in", folder / frame)
        shutil.copy(folder / "sums.onnx", folder / "model.onnx")
        compiler = ["cc", "-std=c11"] if language == "c" else ["c++", "-std=c++11"]
        old_library, printed = self.old.folder / "lib", []
        for headers, linked, loaded in [
            (self.old.source / "runtime/include", old_library, [old_library, self.library]),
            (self.prefix / "include", self.library, [self.library]),
        ]:
            flags = "-I.", f"-I{headers}", f"-L{linked}", "-lnpurt"
            run(*compiler, frame, *flags, cwd=folder)
            printed += [run("./a.out", cwd=folder, LD_LIBRARY_PATH=path) for path in loaded]
        for text in printed[1:]:
            require_close(numbers(text), numbers(printed[0]), "its output")

    def examples(self):
        """As their own CMake project on the new SDK, and as the old binaries on the new library."""
        folder, source = self.new_folder(), self.old.source
        built = folder / "built"
        run(
            "cmake",
            "-S",
            source / "apps/examples",
            "-B",
            built,
            f"-DCMAKE_PREFIX_PATH={self.prefix}",
        )
        run("cmake", "--build", built)
        sample = source / "models/sample"
        prompt = json.loads((source / DECODER / "greedy.json").read_text())["prompt"]
        arguments = {
            "classify": [sample / "digits.onnx", sample / "digit.npy"],
            "generate": [source / DECODER / "model.onnx", 32, *prompt],
        }
        for name, words in arguments.items():
            wanted = numbers(self.old.run(name, *words))
            for program in *built.glob(f"{name}*"), self.old.program(name):
                got = numbers(run(program, *words, LD_LIBRARY_PATH=self.library))
                require_close(got, wanted, f"the output of {program.name}")
        self.command(f"npu-run {built}/dense.fb -o results")

    def python(self, interpreter, code):
        folder = self.new_folder()
        (folder / "program.py").write_text(code)
        run(interpreter, "program.py", cwd=folder, PYTHONPATH=self.new.folder / "python")

    def all(self):
        """Each program's name and check."""
        source = self.old.source
        yield "apps/examples", self.examples
        yield "docs/c_api.md, C", partial(self.fragments, "c_api.c", "c")
        yield "docs/c_api.md, C++", partial(self.fragments, "c_api.cc", "cpp")
        code = (FRAMES / "ray_worker.py").read_text()
        yield "apps/examples/ray_batch.py", partial(self.python, sys.executable, code)
        for page in source / "README.md", *sorted(source.glob("docs/*.md")):
            name = str(page.relative_to(source))
            lines = "\n".join(COMMAND.findall("".join(blocks(page, "sh", ""))))
            # ./classify needs the line before it.
            for line in re.split(r"\n(?!\./)", lines) if lines else ():
                if not LEFT_OUT.search(line):
                    yield f"{name}: {line}", partial(self.command, line)
            parts = zip(blocks(page, "python"), PYTHON.get(name, []), strict=True)
            code = "\n".join(f"{before}\n{block}\n{after}" for block, (before, after) in parts)
            interpreter = os.environ.get("NPURT_TEST_PYTHON") if "torch" in code else sys.executable
            if code and interpreter:
                yield f"{name}, Python", partial(self.python, interpreter, code)
            elif code:
                print(f"SKIPPED {name}, Python: NPURT_TEST_PYTHON is not set")


def check(old, new):
    """Gives the count of programs, and what went wrong in each that fails."""

    def problem(program):
        try:
            program()
        except Failure as failure:
            return str(failure)
        return ""

    with tempfile.TemporaryDirectory() as scratch:
        programs = dict(Programs(old, new, Path(scratch)).all())
        problems = zip(programs, in_parallel(problem, programs.values()), strict=True)
    return len(programs), {name: text for name, text in problems if text}
