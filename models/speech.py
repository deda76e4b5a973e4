"""Speech recognition and synthesis models."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

from data_sets import Tensors
from exporters import HubFile, NamedTensors, Network
from stimuli import SAMPLE_RATE, SENTENCES, voice

# "The ferry left the harbour at dawn." and "Hello." in the phonetic alphabet.
UTTERANCES = ("ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚ æt dˈɔːn.", "həlˈoʊ.")  # noqa: RUF001


def _spectrograms(repository: str, batch: int) -> np.ndarray:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
    sound = list(0.1 * voice(batch, seconds=8))
    return extractor(sound, sampling_rate=SAMPLE_RATE, return_tensors="np").input_features


def whisper_encoder(repository: str) -> Network:
    return Network(
        transformers.WhisperModel.from_pretrained(repository).encoder,
        feeds=[{"input_features": _spectrograms(repository, batch)} for batch in (1, 8)],
        open_axes={"input_features": {0: "batch"}},
        outputs=["last_hidden_state"],
    )


def whisper_decoder(repository: str) -> Network:
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(repository)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)

    def feed(batch: int, length: int) -> Tensors:
        with torch.no_grad():
            heard = whisper.model.encoder(torch.from_numpy(_spectrograms(repository, batch)))
        tokens = [row[:length] for row in tokenizer(list(SENTENCES[:batch])).input_ids]
        return {
            "input_ids": np.array(tokens, np.int64),
            "encoder_hidden_states": heard.last_hidden_state.numpy(),
        }

    def decode(net: torch.nn.Module, inputs: NamedTensors) -> NamedTensors:
        hidden = net.model.decoder(**inputs, use_cache=False).last_hidden_state
        return {"logits": net.proj_out(hidden)}

    return Network(
        whisper,
        feeds=[feed(1, 16), feed(8, 7)],
        open_axes={"input_ids": {0: "batch", 1: "sequence"}, "encoder_hidden_states": {0: "batch"}},
        outputs=["logits"],
        call=decode,
    )


def wav2vec2(repository: str) -> Network:
    return Network(
        transformers.AutoModelForCTC.from_pretrained(repository),
        feeds=[{"input_values": voice(1, seconds=4)}, {"input_values": voice(8, seconds=1.1)}],
        open_axes={"input_values": {0: "batch", 1: "samples"}},
        outputs=["logits"],
    )


def piper(repository: str, filename: str) -> HubFile:
    """Both noise scales are 0, so that the model's random ops leave the output alone."""
    config = Path(hf_hub_download(repository, f"{filename}.json")).read_text(encoding="utf-8")
    phoneme_ids = json.loads(config)["phoneme_id_map"]

    def feed(utterance: str) -> Tensors:
        # Piper reads "^" as the start, "$" as the end, and expects "_" between all symbols.
        ids = [phoneme_ids[symbol][0] for symbol in "_".join(f"^{utterance}$")]
        return {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array([0, 1, 0], np.float32),
        }

    return HubFile(repository, filename, [feed(utterance) for utterance in UTTERANCES])
