#!/usr/bin/env python3
"""Trains the sample model on scikit-learn's 8 x 8 digits, and saves it with one held-out input."""

import argparse
from pathlib import Path

import numpy as np
import torch
from onnx.reference import ReferenceEvaluator
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

EPOCHS = 30
BATCH = 32
SAMPLE_LABEL = 7


def build() -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*stage(1, 16), *stage(16, 32), nn.Flatten(), nn.Linear(32 * 2 * 2, 10))


def train(model: nn.Module, images: np.ndarray, labels: np.ndarray) -> None:
    examples = torch.utils.data.TensorDataset(torch.from_numpy(images), torch.from_numpy(labels))
    batches = torch.utils.data.DataLoader(examples, BATCH, shuffle=True, drop_last=True)
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, EPOCHS * len(batches))
    for _ in range(EPOCHS):
        for batch, targets in batches:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(batch), targets).backward()
            optimiser.step()
            schedule.step()


def export(model: nn.Module, example: np.ndarray, path: Path) -> None:
    # The tracing exporter writes one file with no source paths in it. Without constant folding it
    # keeps the batch norms, so the sample gives npurt's own rewrites something to do.
    torch.onnx.export(
        model.append(nn.Softmax(dim=1)).eval(),
        (torch.from_numpy(example),),
        path,
        dynamo=False,
        do_constant_folding=False,
        opset_version=17,
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent / "sample")
    folder = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images = (digits.images[:, np.newaxis] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.2, stratify=digits.target, random_state=0
    )
    model = build()
    train(model, train_images, train_labels)

    sample = test_images[test_labels == SAMPLE_LABEL][:1]
    np.save(folder / "digit.npy", sample)
    export(model, sample, folder / "digits.onnx")

    saved = ReferenceEvaluator(str(folder / "digits.onnx"))
    (probabilities,) = saved.run(None, {"image": test_images})
    correct = np.sum(np.argmax(probabilities, axis=1) == test_labels)
    print(f"Held-out accuracy: {correct} of {len(test_labels)}. digit.npy is a {SAMPLE_LABEL}.")


if __name__ == "__main__":
    main()
