"""Text models, with open batch and sequence length and padded attention masks."""

import numpy as np
import transformers

from data_sets import Tensors
from exporters import HubFile, Network
from stimuli import prose

# Batch and length of each data set. A generator's logits are large, so its sets are smaller.
ENCODER_SHAPES = ((1, 128), (8, 128), (1, 16), (1, 40), (3, 37))
GENERATOR_SHAPES = ((1, 128), (8, 19))

TOKEN_AXES = {0: "batch", 1: "sequence"}
MASKED_TOKENS = ("input_ids", "attention_mask")
BERT_INPUTS = (*MASKED_TOKENS, "token_type_ids")


def _feeds(
    repository: str, names: tuple[str, ...], shapes: tuple[tuple[int, int], ...]
) -> list[Tensors]:
    encodings = (prose(repository, batch, length) for batch, length in shapes)
    return [{name: encoding[name] for name in names} for encoding in encodings]


def encoder(repository: str, inputs: tuple[str, ...] = BERT_INPUTS) -> Network:
    return Network(
        transformers.AutoModel.from_pretrained(repository),
        _feeds(repository, inputs, ENCODER_SHAPES),
        open_axes=dict.fromkeys(inputs, TOKEN_AXES),
        outputs=["last_hidden_state"],
    )


def ready_made_encoder(repository: str, tokenizer: str) -> HubFile:
    return HubFile(repository, "onnx/model.onnx", _feeds(tokenizer, BERT_INPUTS, ENCODER_SHAPES))


def decoder(repository: str) -> Network:
    return Network(
        transformers.AutoModelForCausalLM.from_pretrained(repository, use_cache=False),
        _feeds(repository, MASKED_TOKENS, GENERATOR_SHAPES),
        open_axes=dict.fromkeys(MASKED_TOKENS, TOKEN_AXES),
        outputs=["logits"],
    )


def encoder_decoder(repository: str) -> Network:
    module = transformers.AutoModelForSeq2SeqLM.from_pretrained(repository, use_cache=False)
    feeds = _feeds(repository, MASKED_TOKENS, GENERATOR_SHAPES)
    for feed in feeds:
        start = module.config.decoder_start_token_id
        feed["decoder_input_ids"] = np.insert(feed["input_ids"][:, :11], 0, start, axis=1)
    open_axes = dict.fromkeys(MASKED_TOKENS, TOKEN_AXES)
    open_axes["decoder_input_ids"] = {0: "batch", 1: "decoder_sequence"}
    return Network(module, feeds, open_axes, ["logits", "encoder_last_hidden_state"])
