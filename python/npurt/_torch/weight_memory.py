"""The memory that a weight lies in, which native code reads unchecked."""

from torch import Tensor

from npurt._error import Error


def checked_span(weight: Tensor) -> tuple[int, int]:
    """Its address and its length in bytes. Offloading frees a storage and keeps the tensor."""
    if not weight.numel():
        return weight.const_data_ptr(), 0
    last = sum((size - 1) * step for size, step in zip(weight.shape, weight.stride(), strict=True))
    held = weight.untyped_storage().nbytes()
    if (weight.storage_offset() + last + 1) * weight.itemsize > held:
        raise Error(
            f"a weight of sizes {list(weight.shape)} has a storage of only {held} bytes; "
            "bring it back into memory first"
        )
    return weight.const_data_ptr(), (last + 1) * weight.itemsize
