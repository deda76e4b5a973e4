#!/usr/bin/env python3
"""Times Whisper in int8 beside faster-whisper's int8, and prints a Markdown table.

Both get the same samples at 16 kHz, and decode greedily with timestamps, with no second try and no
earlier text as a prompt. They are told the language, which spares faster-whisper a pass of its
encoder. A time is the median for all the files, without loading. The errors are the words that
differ from npurt's float32 text, ignoring case and punctuation.

It needs the Python package on PYTHONPATH, and faster-whisper. The peer's model comes from:

  ct2-transformers-converter --model FOLDER --output_dir PEER --copy_files tokenizer.json

Exit status: 0 if every row was measured, 1 if not, 2 on wrong usage.
"""

import argparse
import difflib
import functools
import re
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench import ROOT
from bench.lib import programs
from bench.lib.cases import thread_counts
from bench.lib.runtimes import Job
from bench.lib.table import FailedRows, number, print_cells, print_header, ratio, verdict
from bench.lib.timing import Worker, in_new_process, median_milliseconds

TARGET = 1.2
RATE = 16000
Transcribe = Callable[[np.ndarray], str]


def read_sound(path: Path) -> np.ndarray:
    import faster_whisper

    return np.asarray(faster_whisper.decode_audio(str(path), RATE))


def load_npurt(job: Job, language: str) -> Transcribe:
    import npurt

    model = npurt.Transcriber(job.model, threads=job.threads)
    return lambda samples: model.transcribe(samples, RATE, language=language).text


def load_peer(job: Job, language: str) -> Transcribe:
    import faster_whisper

    model = faster_whisper.WhisperModel(
        str(job.model), "cpu", compute_type="int8", cpu_threads=job.threads
    )

    def transcribe(samples: np.ndarray) -> str:
        segments, _ = model.transcribe(
            samples, language, beam_size=1, temperature=0, condition_on_previous_text=False
        )
        return "".join(segment.text for segment in segments)

    return transcribe


class Transcription:
    version = ""

    def __init__(self, load: Callable[[Job, str], Transcribe], language: str, job: Job) -> None:
        self._transcribe = load(job, language)
        self._sounds = job.inputs.values()

    def run(self) -> float:
        start = time.perf_counter()
        self._texts = [self._transcribe(samples) for samples in self._sounds]
        return time.perf_counter() - start

    def outputs(self) -> list[np.ndarray]:
        return [np.array(re.findall(r"\w+", " ".join(self._texts).lower()))]


def float_words(language: str, job: Job) -> np.ndarray:
    transcription = Transcription(load_npurt, language, job)
    transcription.run()
    return transcription.outputs()[0]


def word_errors(expected: np.ndarray, worker: Worker) -> int:
    matcher = difflib.SequenceMatcher(None, list(expected), list(worker.wait()[1][0]), False)
    return sum(max(b - a, d - c) for kind, a, b, c, d in matcher.get_opcodes() if kind != "equal")


def print_row(args: argparse.Namespace, job: Job, expected: np.ndarray) -> None:
    start_own = functools.partial(Transcription, load_npurt, args.language)
    start_peer = functools.partial(Transcription, load_peer, args.language)
    with (
        closing(Worker(start_own, job)) as own,
        closing(Worker(start_peer, replace(job, model=args.peer))) as peer,
    ):
        errors = f"{word_errors(expected, own)} / {word_errors(expected, peer)}"
        times = median_milliseconds({"own": own, "peer": peer}, args.seconds)
    lead = times["peer"] / times["own"]
    cells = number(times["own"]), number(times["peer"]), ratio(lead), verdict(lead >= TARGET)
    print_cells(job.threads, *cells, errors)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="the model's Hugging Face folder")
    parser.add_argument("peer", type=Path, help="the same model, converted for faster-whisper")
    parser.add_argument("sounds", type=Path, nargs="+", help="files of speech")
    parser.add_argument("--language", default="en", help="default: en")
    parser.add_argument("--threads", type=thread_counts, default="1,2", help="default: 1,2")
    parser.add_argument("--seconds", type=float, default=10, help="for each row; default: 10")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="default: build")
    args = parser.parse_args()

    sounds = {str(path): in_new_process(read_sound, path) for path in args.sounds}
    failures = FailedRows()
    with tempfile.TemporaryDirectory() as cache:
        job = Job(args.folder, sounds, 0, args.build, Path(cache), {})
        expected = in_new_process(float_words, args.language, job)
        narrow = programs.converted(args.build, args.folder, job.cache, "--weights", "int8")
        print(f"{sum(map(len, sounds.values())) / RATE:.1f} s of sound, {len(expected)} words\n")
        titles = "npurt (ms)", "faster-whisper (ms)", "Ratio", f"{TARGET}x or more", "Word errors"
        print_header("Threads", *titles)
        for threads in args.threads:
            with failures.row(threads):
                print_row(args, replace(job, model=narrow, threads=threads), expected)
    return failures.exit_status


if __name__ == "__main__":
    sys.exit(main())
