"""Seeded inputs with the statistics of real ones: photographs, prose and voiced sound."""

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images
from transformers import AutoTokenizer

from data_sets import Tensors

SAMPLE_RATE = 16_000

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)

SENTENCES = (
    "The ferry left the harbour at dawn, carrying forty passengers and a piano.",
    "How long should bread dough rest before it goes into the oven?",
    "Engineers closed the bridge after finding cracks in two of its cables.",
    "She had never seen snow until the winter she moved to Montreal.",
    "A cache line holds 64 bytes on most processors sold today.",
    "The museum opens at nine, but the gardens stay shut on Mondays.",
    "Nobody expected the home team to score three goals in ten minutes!",
    "Bees tell each other where flowers are by dancing inside the hive.",
)


def photographs(batch: int, height: int, width: int) -> np.ndarray:
    """Returns random crops of scikit-learn's two photographs, NCHW, normalised as ImageNet is."""
    rng = np.random.default_rng([batch, height, width])
    originals = load_sample_images().images
    crops = []
    for index in range(batch):
        image = Image.fromarray(originals[index % len(originals)])
        left, top, right, bottom = rng.uniform(0, 0.3, 4) * np.tile(image.size, 2)
        box = (left, top, image.width - right, image.height - bottom)
        crops.append(np.asarray(image.resize((width, height), box=box), np.float32))
    pixels = (np.stack(crops) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))


def prose(repository: str, batch: int, length: int) -> Tensors:
    """Returns tokenised text. The first row is full; the others are shorter, and padded."""
    rng = np.random.default_rng([batch, length])
    tokenizer = AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    lengths = [length, *rng.integers(length // 4, length, batch - 1).tolist()]
    rows = [
        tokenizer(" ".join(rng.choice(SENTENCES, length)), truncation=True, max_length=row_length)
        for row_length in lengths
    ]
    return {name: np.array(values, np.int64) for name, values in tokenizer.pad(rows).items()}


def voice(batch: int, seconds: float) -> np.ndarray:
    """Returns harmonics of a gliding pitch, in syllables, over faint noise, at unit variance."""
    rng = np.random.default_rng(batch)
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    pitch = rng.uniform(100, 220, (batch, 1)) * (1 + 0.15 * np.sin(2 * np.pi * 0.7 * time))
    phase = 2 * np.pi * np.cumsum(pitch, axis=1) / SAMPLE_RATE
    wave = sum(rng.uniform(0.2, 1, (batch, 1)) / k * np.sin(k * phase) for k in range(1, 25))
    sound = wave * np.sin(2 * np.pi * 2 * time) ** 2 + rng.normal(0, 0.01, phase.shape)
    return (sound / sound.std(axis=1, keepdims=True)).astype(np.float32)
