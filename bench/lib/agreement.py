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
