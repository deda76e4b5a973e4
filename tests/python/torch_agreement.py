"""What the tests of the PyTorch front end share."""

import torch
from torch.utils import _pytree as pytree


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def _tensors(result):
    return [torch.as_tensor(leaf) for leaf in pytree.tree_leaves(result) if leaf is not None]


def assert_agrees(actual, expected):
    """To 1e-4 of each result's largest element. Either side may be nested, or hold arrays."""
    for got, want in zip(_tensors(actual), _tensors(expected), strict=True):
        largest = (
            want.detach().abs().max().item() if want.is_floating_point() and want.numel() else 0
        )
        torch.testing.assert_close(got, want, rtol=0, atol=1e-4 * largest)
