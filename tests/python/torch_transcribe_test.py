"""A tiny random Whisper, with windows of two seconds, against transformers."""

import ctypes
import json
import os
import shutil
import subprocess
import wave
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("torch")
pytest.importorskip("transformers")

import tokenizers
import torch
import transformers

import npurt

COMMAND = Path(os.environ["NPURT_BUILD"], "bin/npu-transcribe")
RATE, WINDOW, FRAMES = 16000, 32000, 200
WORDS = [f"Ġw{number}" for number in range(90)]
END, START, ENGLISH, GERMAN, FRENCH, TRANSLATE, TRANSCRIBE, NO_SPEECH, NO_TIMESTAMPS = range(90, 99)
TOKENS = {"decoder_start_token_id": START, "eos_token_id": END, "bos_token_id": END}
GENERATION = TOKENS | {
    "pad_token_id": END,
    "no_timestamps_token_id": NO_TIMESTAMPS,
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": ENGLISH, "<|de|>": GERMAN, "<|fr|>": FRENCH},
    "task_to_id": {"transcribe": TRANSCRIBE, "translate": TRANSLATE},
    "forced_decoder_ids": [[1, None], [2, TRANSCRIBE]],
    "suppress_tokens": [*range(0, 90, 3), *range(START, NO_TIMESTAMPS)],
    "begin_suppress_tokens": [1, END],
    "max_initial_timestamp_index": 10,
    "max_length": 24,
}
FEATURES = transformers.WhisperFeatureExtractor(feature_size=40, chunk_length=2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    config = transformers.WhisperConfig(
        vocab_size=NO_TIMESTAMPS + 2 + FRAMES // 2,
        num_mel_bins=40,
        d_model=48,
        encoder_layers=2,
        encoder_attention_heads=2,
        encoder_ffn_dim=72,
        decoder_layers=2,
        decoder_attention_heads=3,
        decoder_ffn_dim=56,
        max_source_positions=FRAMES // 2,
        max_target_positions=24,
        pad_token_id=END,
        begin_suppress_tokens=None,
        **TOKENS,
    )
    torch.manual_seed(1)
    model = transformers.WhisperForConditionalGeneration(config)
    for name, parameter in model.named_parameters():
        parameter.data.normal_(1 if name.endswith("norm.weight") else 0, 0.25)
    # Otherwise the timestamps together would nearly always outweigh the words.
    model.proj_out.weight.data[: END + 1] *= 2
    model.save_pretrained(folder)
    FEATURES.save_pretrained(folder)
    (folder / "generation_config.json").write_text(json.dumps(GENERATION))
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def changed(folder, target, name="generation_config.json", **settings):
    shutil.copytree(folder, target, dirs_exist_ok=True)
    (target / name).write_text(json.dumps(json.loads((folder / name).read_text()) | settings))
    return target


def chirps(seconds, seed=0, rate=RATE):
    """The same sound at any rate. Its late peak sets the floor of the earlier windows."""
    time = np.arange(round(seconds * rate)) / rate
    sound = np.zeros_like(time)
    for pitch, sweep, pace in np.random.default_rng(seed).uniform(0, 1, (8, 3)):
        phase = (200 + 5000 * pitch) * time + 100 * sweep * np.sin(3 * time)
        sound += np.sin(2 * np.pi * phase) * np.sin((2 + 9 * pace) * time) ** 8
    swell = 0.01 + 0.1 * (time / seconds) ** 4
    return (sound * swell * np.minimum(1, 20 * (seconds - time)) ** 2).astype(np.float32)


def features_of(sound):
    padding = "longest" if len(sound) > WINDOW else "max_length"
    settings = {"sampling_rate": RATE, "truncation": False, "return_tensors": "pt"}
    return FEATURES(sound, padding=padding, **settings).input_features


def expected_segments(folder, sound, **options):
    """Each as its start, end and words. npurt stops where the sound does."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    options = {"return_timestamps": True, "temperature": 0.0} | options
    seeks = []
    found = model.generate(
        features_of(sound),
        return_segments=True,
        monitor_progress=lambda progress: seeks.append(int(progress[0, 0])),
        **options,
    )["segments"][0]
    windows = list(dict.fromkeys(id(segment["result"]) for segment in found))
    length, segments = len(sound) / RATE, []
    for segment in found:
        words = [token for token in segment["tokens"].tolist() if token < END]
        if words and seeks[windows.index(id(segment["result"]))] / 100 < length:
            times = (round(min(float(segment[key]), length), 4) for key in ("start", "end"))
            segments.append((*times, words))
    return segments


def segments_of(transcript):
    return [
        (round(segment.start, 4), round(segment.end, 4), [t for t in segment.tokens if t < END])
        for segment in transcript.segments
    ]


def test_the_graph_gives_transformers_logits_from_samples(folder):
    sound, tokens = chirps(2), np.array([[START, GERMAN, TRANSCRIBE, 5, 7]])
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    with torch.no_grad():
        expected = model(features_of(sound), decoder_input_ids=torch.tensor(tokens)).logits
    session = npurt.load(folder).session()
    audio = np.pad(sound, (200, 40), "reflect")[np.newaxis]
    for first, end in (0, 2), (2, 3), (3, 5):
        windows = 1 if first == 0 else 0
        logits, peak = session.run(
            audio=audio[:windows],
            frame_mask=np.ones((windows, FRAMES), np.int64),
            known_peak=np.full((windows, 1), -10, np.float32),
            input_ids=tokens[:, first:end],
            position_ids=[list(range(first, end))],
        )
        assert_allclose(logits, expected[:, first:end], atol=2e-3)
        assert_allclose(peak, np.full((windows, 1), 4 * features_of(sound).max() - 4), atol=1e-4)


def test_sounds_of_any_length_give_transformers_segments(folder):
    transcriber = npurt.Transcriber(folder)
    count = 0
    for seed, seconds in enumerate([0.3, 1.5, 2, 2.005, 2.031, 3.3, 4, 9.1234, 16]):
        sound = chirps(seconds, seed)
        transcript = transcriber.transcribe(sound, RATE)
        assert segments_of(transcript) == expected_segments(folder, sound)
        words = [f"w{word}" for *_, words in segments_of(transcript) for word in words]
        assert transcript.text == " ".join(words)
        assert transcript.language in ("en", "de", "fr")
        count += len(transcript.segments)
    assert count > 20


@pytest.mark.parametrize(
    ("settings", "options", "theirs"),
    [
        ({}, {"language": "fr"}, {"language": "fr"}),
        ({}, {"language": "de", "translate": True}, {"language": "de", "task": "translate"}),
        ({}, {"timestamps": False}, {"return_timestamps": False}),
        ({"forced_decoder_ids": [[1, GERMAN], [2, TRANSLATE]], "max_length": 9}, {}, {}),
        ({"language": "<|fr|>", "task": "transcribe"}, {}, {}),
        ({"language": "German", "task": "transcribe"}, {}, {}),
    ],
)
def test_languages_tasks_and_limits(folder, tmp_path, settings, options, theirs):
    sound = chirps(2, 3)
    transcript = npurt.Transcriber(changed(folder, tmp_path, **settings)).transcribe(
        sound, RATE, **options
    )
    assert segments_of(transcript) == expected_segments(tmp_path, sound, **theirs) != []


def test_a_model_of_english_alone(folder, tmp_path):
    dropped = "lang_to_id", "task_to_id", "forced_decoder_ids"
    settings = {key: value for key, value in GENERATION.items() if key not in dropped}
    changed(folder, tmp_path)
    (tmp_path / "generation_config.json").write_text(
        json.dumps(settings | {"is_multilingual": False})
    )
    transcriber, sound = npurt.Transcriber(tmp_path), chirps(3)
    transcript = transcriber.transcribe(sound, RATE, language="en")
    assert segments_of(transcript) == expected_segments(tmp_path, sound) != []
    with pytest.raises(npurt.Error, match=r"no language 'de'; give one of these codes: en$"):
        transcriber.transcribe(sound, RATE, language="de")
    with pytest.raises(npurt.Error, match="no task 'translate'"):
        transcriber.transcribe(sound, RATE, translate=True)


def test_other_rates_and_channels_give_the_same_words(folder):
    transcriber = npurt.Transcriber(folder)
    expected = transcriber.transcribe(chirps(1.9), RATE).text
    for rate in 22050, 48000, 44101:
        sound = chirps(1.9, rate=rate)
        other = chirps(1.9, 1, rate)
        stereo = np.stack([sound + other, sound - other], axis=1)
        assert transcriber.transcribe(stereo, rate).text == expected != ""


def test_channels_in_opposite_phase_give_the_words_of_one(folder):
    transcriber, sound = npurt.Transcriber(folder), chirps(5)
    expected = expected_segments(folder, sound)
    partly = np.where(np.arange(len(sound)) // RATE == 2, -sound, sound)
    for others in [-sound], [-0.8 * sound], [partly], [-sound, -sound, sound]:
        transcript = transcriber.transcribe(np.stack([sound, *others], axis=1), RATE)
        assert segments_of(transcript) == expected != []


def test_silence_and_doubtful_windows_give_no_words(folder, tmp_path):
    dither = np.random.default_rng(0).integers(99, 102, 3 * WINDOW, np.int16)
    for sound in np.zeros(0), np.zeros(1), np.zeros(WINDOW), dither:
        transcript = npurt.Transcriber(folder).transcribe(sound, RATE)
        assert (transcript.text, transcript.language, transcript.segments) == ("", None, [])
    late = np.concatenate([np.zeros(2 * WINDOW + 200), chirps(1)])
    assert npurt.Transcriber(folder).transcribe(late, RATE).segments[0].start >= 4
    # A-law has no level 0, and resampling rings at the ends of its offset.
    assert npurt.Transcriber(folder).transcribe(np.full(9000, 8, np.int16), 8000).text == ""
    late = np.concatenate([np.zeros(WINDOW - 1600), chirps(1)])
    assert npurt.Transcriber(folder).transcribe(late, RATE).segments[0].start >= 1.8

    hiss = np.random.default_rng(0).normal(0, 0.01, WINDOW)
    for least, sound, has_words in (
        (-99, chirps(2), True),
        (-99, hiss, False),
        (0, chirps(2), False),
    ):
        changed(folder, tmp_path, no_speech_threshold=0, logprob_threshold=least)
        assert bool(npurt.Transcriber(tmp_path).transcribe(sound, RATE).text) == has_words


def test_the_end_of_a_rejected_window_is_heard_again(folder, tmp_path):
    again = 167  # Frames: all but a sixth of the window.
    hiss = np.random.default_rng(0).normal(0, 0.01, WINDOW + 200).astype(np.float32)
    rest = np.concatenate([hiss[160 * again :], chirps(1.5)])
    # What comes before the rest is its mirror image, with which transformers pads it.
    hiss[160 * again - 200 : 160 * again] = rest[200:0:-1]
    sound = np.concatenate([hiss[: 160 * again], rest, np.zeros(WINDOW - len(rest), np.float32)])
    changed(folder, tmp_path, no_speech_threshold=0, logprob_threshold=-99)
    start, end, words = segments_of(npurt.Transcriber(tmp_path).transcribe(sound, RATE))[0]
    assert start < 2
    shifted = round(start - again / 100, 4), round(end - again / 100, 4), words
    assert shifted == expected_segments(folder, sound[160 * again :])[0]


def test_settings_that_change_no_words_are_taken(folder, tmp_path):
    published = {
        "alignment_heads": [[1, 0]],
        "prev_sot_token_id": NO_SPEECH,
        "return_timestamps": False,
        "compression_ratio_threshold": 1.35,
        "use_cache": True,
        "_from_model_config": True,
        "transformers_version": "4.31.0.dev0",
    }
    off = {"num_beams": 1, "typical_p": 1.0, "bad_words_ids": [], "do_sample": False}
    transcriber = npurt.Transcriber(changed(folder, tmp_path, **published, **off, max_time=None))
    sound = chirps(2)
    assert segments_of(transcriber.transcribe(sound, RATE)) == expected_segments(folder, sound)


def test_a_tokenizer_that_was_trained_with_dropout_still_decodes(folder, tmp_path):
    model = json.loads((folder / "tokenizer.json").read_text())["model"] | {"dropout": 0.1}
    transcriber = npurt.Transcriber(changed(folder, tmp_path, "tokenizer.json", model=model))
    words = [f"w{word}" for *_, words in expected_segments(folder, chirps(2)) for word in words]
    assert transcriber.transcribe(chirps(2), RATE).text == " ".join(words) != ""


def test_bad_sounds_and_settings_are_refused(folder, tmp_path):
    transcriber, sound = npurt.Transcriber(folder), chirps(1)
    expected = transcriber.transcribe(sound, RATE)
    for samples, rate, message in [
        (np.concatenate([sound, [np.nan]]), RATE, r"nan at 1\.000 s"),
        (sound * 32767, RATE, "divide 16-bit ones by 32768"),
        (np.stack([sound, -sound], axis=1) * 32767, RATE, "divide 16-bit ones by 32768"),
        (sound, 0, "sample rate is 0 Hz"),
        (np.stack([sound, sound]), RATE, "16000 channels"),
    ]:
        with pytest.raises(npurt.Error, match=message):
            transcriber.transcribe(samples, rate)
    assert transcriber.transcribe(sound, RATE) == expected
    for name, key, value in [
        ("generation_config.json", "num_beams", 5),
        ("generation_config.json", "temperature", [0, 0.2]),
        ("generation_config.json", "encoder_no_repeat_ngram_size", 3),
        ("generation_config.json", "watermarking_config", {"bias": 2.0}),
        ("generation_config.json", "max_time", 10),
        ("generation_config.json", "condition_on_prev_tokens", True),
        ("generation_config.json", "prompt_ids", [5, 7]),
        ("generation_config.json", "suppress_tokens", [9999]),
        ("preprocessor_config.json", "dither", 0.1),
        ("preprocessor_config.json", "chunk_length", 30),
        ("config.json", "scale_embedding", True),
    ]:
        with pytest.raises(npurt.Error, match=key):
            npurt.Transcriber(changed(folder, tmp_path, name, **{key: value}))


def write_wav(path, samples, rate):
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return path


def run_command(*arguments, **options):
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, **options)


def test_the_command(folder, tmp_path):
    model = tmp_path / "whisper.fb"
    npurt.convert(folder, model)
    samples = (np.stack([chirps(5, seed, 44100) for seed in (0, 1)], 1) * 32768).astype(np.int16)
    sound = write_wav(tmp_path / "sound.wav", samples, 44100)
    expected = npurt.Transcriber(folder).transcribe(samples, 44100, language="de")
    report = json.loads(run_command(model, sound, "--json", "--language", "de").stdout)
    assert (report["text"], report["language"]) == (expected.text, "de")
    times = [(segment["start"], segment["end"]) for segment in report["segments"]]
    assert times == [(segment.start, segment.end) for segment in expected.segments]
    assert run_command(model, sound, "--language", "de").stdout.splitlines() == [
        f"[00:00:{segment.start:06.3f} --> 00:00:{segment.end:06.3f}] {segment.text.strip()}"
        for segment in expected.segments
    ]
    assert json.loads(run_command(folder, sound, "--json", "--weights", "int8").stdout)["text"]

    with Path("/dev/full").open("w") as full:
        assert subprocess.run([COMMAND, model, sound], stdout=full).returncode == 1

    short = write_wav(tmp_path / "short.wav", samples[-44100:], 44100)
    with subprocess.Popen(["cat", short], stdout=subprocess.PIPE) as pipe:
        assert run_command(model, "-", stdin=pipe.stdout).stdout == run_command(model, short).stdout

    for frames in 0, 8000:
        result = run_command(model, write_wav(sound, samples[:frames] * 0, 8000), "--json")
        assert json.loads(result.stdout) == {"text": "", "language": None, "segments": []}
        assert (result.returncode, "no speech" in result.stderr) == (0, True)
    for contents, message in (b"", "the file is empty"), (b"some text" * 99, "it is not WAV"):
        sound.write_bytes(contents)
        result = run_command(model, sound)
        assert (result.returncode, result.stdout, message in result.stderr) == (1, "", True)


def encoded(path, samples, sndfile_format):
    library = ctypes.CDLL("libsndfile.so.1")
    library.sf_open.restype = ctypes.c_void_p
    info, writes = (ctypes.c_int * 8)(0, 0, RATE, 1, sndfile_format), 0x20
    file = ctypes.c_void_p(library.sf_open(bytes(path), writes, info))
    library.sf_write_float(file, samples.astype(np.float32).tobytes(), ctypes.c_int64(len(samples)))
    library.sf_close(file)
    return path.read_bytes()


def test_no_file_is_cut_short_in_silence(folder, tmp_path):
    # The first frames are the largest, so a length that is estimated from them is too short.
    noise = np.random.default_rng(0).normal(0, 0.2, 2 * RATE)
    samples = np.concatenate([noise, np.zeros(9 * RATE), chirps(1)])
    mp3 = encoded(path := tmp_path / "sound.mp3", samples, 0x230082)
    without_header = mp3[mp3.index(mp3[:2], 100) :]
    for contents in mp3, without_header, b"\x55" * 77 + without_header, mp3 + bytes(9000):
        path.write_bytes(contents)
        assert json.loads(run_command(folder, path, "--json").stdout)["segments"][-1]["end"] > 10
    ogg = [encoded(tmp_path / "sound.ogg", samples, 0x200060) for _ in range(2)]
    wav = encoded(tmp_path / "sound.wav", samples, 0x10002)
    for contents in mp3 + mp3, b"".join(ogg), wav[:40] + bytes(4) + wav[44:]:
        path.write_bytes(contents)
        result = run_command(folder, path)
        assert (result.returncode, "goes on after the sound's end" in result.stderr) == (1, True)


def test_a_file_shorter_than_its_header_says_gets_a_warning(folder, tmp_path):
    path = tmp_path / "sound"

    def results(contents):
        path.write_bytes(contents)
        with path.open() as file, subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as pipe:
            piped = [run_command(folder, "-", stdin=source) for source in (file, pipe.stdout)]
        return [run_command(folder, path), *piped]

    # WAV in 16 bits, floats and A-law, its extensible form in 24 bits, and AIFF.
    for kind, width in (0x10002, 2), (0x10006, 4), (0x10011, 1), (0x130003, 3), (0x20002, 2):
        whole = encoded(path, chirps(3), kind)
        assert [result.stderr for result in results(whole)] == [""] * 3
        for result in results(whole[: -width * RATE // 2]):
            assert "is cut short: it has 2.50 s of the 3.00 s" in result.stderr
            assert (result.returncode, bool(result.stdout)) == (0, True)
    for adpcm in 0x10012, 0x10013:
        whole = encoded(path, chirps(3), adpcm)
        assert run_command(folder, path).stderr == ""
        path.write_bytes(whole[: len(whole) // 2])
        assert "is cut short" in run_command(folder, path).stderr

    # The sizes that ffmpeg, SoX and arecord write to a pipe.
    wav = encoded(path, chirps(1), 0x10002)
    expected = run_command(folder, path).stdout
    for size in 0xFFFFFFFF, 0x7FFFF000, 0x80000000:
        riff, data = (min(n, 0xFFFFFFFF).to_bytes(4, "little") for n in (size + 36, size))
        for result in results(wav[:4] + riff + wav[8:40] + data + wav[44:]):
            assert (result.stdout, result.stderr) == (expected, "")
