"""The test that two runs gave the same outputs."""

import numpy as np

RELATIVE_TOLERANCE = 1e-3
ABSOLUTE_TOLERANCE = 1e-4


def assert_agreement(actual: list[np.ndarray], expected: list[np.ndarray]) -> None:
    np.testing.assert_equal(len(actual), len(expected), "the number of outputs")
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        label = f"output {index}"
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, label, verbose=False, strict=True)
            continue
        atol = ABSOLUTE_TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(
            got, want, RELATIVE_TOLERANCE, atol, err_msg=label, verbose=False, strict=True
        )


def distance(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The largest ‖actual - expected‖ / ‖expected‖ of an output; infinite if they cannot match."""
    if [array.shape for array in actual] != [array.shape for array in expected]:
        return np.inf
    worst = 0.0
    for got, want in zip(actual, expected, strict=True):
        got, want = got.astype(np.float64), want.astype(np.float64)
        finite = np.isfinite(want)
        if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
            return np.inf
        error = np.linalg.norm(got[finite] - want[finite])
        if not np.isfinite(error):
            return np.inf
        worst = max(worst, float(error / (np.linalg.norm(want[finite]) or 1)))
    return worst
