"""The lowerings of aten ops. Importing this fills the registry."""

from npurt._torch.ops import (  # noqa: F401
    activations,
    arithmetic,
    creation,
    detection,
    foreach,
    functions,
    indexing,
    logic,
    norms,
    numbers,
    products,
    rearrangement,
    recurrent,
    reductions,
    resampling,
    views,
    windows,
)
