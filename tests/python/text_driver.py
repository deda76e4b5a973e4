"""Talks to text_driver.cc."""

import json
import os
import subprocess
from pathlib import Path

INVALID_ARGUMENT, INVALID_MODEL, UNSUPPORTED = 1, 2, 3


class RefusalError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


def as_json(value):
    return value if isinstance(value, str | bytes) else json.dumps(value)


def as_ids(answer):
    return list(map(int, answer.split()))


class Driver:
    def __init__(self):
        build = Path(os.environ.get("NPURT_BUILD", Path(__file__).parents[2] / "build"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([build / "bin/text_driver"], **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.communicate()
        assert self.process.returncode == 0

    def ask(self, command, *fields):
        fields = [field if isinstance(field, bytes) else str(field).encode() for field in fields]
        header = " ".join([command, *(str(len(field)) for field in fields)])
        self.process.stdin.write(header.encode() + b"\n" + b"".join(fields))
        self.process.stdin.flush()
        code, size = map(int, self.process.stdout.readline().split())
        answer = self.process.stdout.read(size)
        if code:
            raise RefusalError(code, answer.decode())
        return answer

    def load_tokenizer(self, file):
        return int(self.ask("tokenizer", as_json(file)))

    def encode(self, text, frame=True, plain=False, max_length=None, keep_end=False, lower=False):
        return as_ids(self.ask("encode", text, frame, plain, max_length, keep_end, lower))

    def decode(self, ids, skip_special=True):
        return self.ask("decode", " ".join(map(str, ids)), skip_special).decode()

    def stream(self, ids, prompt=()):
        """A piece for each id, and the rest. Each must be whole characters."""
        pieces = self.ask("stream", " ".join(map(str, ids)), " ".join(map(str, prompt)))
        return [piece.decode() for piece in pieces.split(b"\xff")]

    def load_template(self, jinja="", config="", special_tokens_map=""):
        """Returns the end token."""
        return self.ask("template", as_json(config), jinja, as_json(special_tokens_map)).decode()

    def render(self, messages, prompt=True, **variables):
        return self.ask("render", as_json(messages), prompt, as_json(variables)).decode()

    def chat(self, messages, prompt=True, **variables):
        return as_ids(self.ask("chat", as_json(messages), prompt, as_json(variables)))

    def say(self, role, content):
        """As chat(), for one message that is not given as JSON."""
        return as_ids(self.ask("say", role, content))
