"""The PyTorch front end. Only this folder imports PyTorch.

`export` and `backend` are the two ways in. Both hand an aten graph to `lowering`, which looks each
op up in `registry` and builds core ops with `graph`. The lowerings themselves are in `ops`.
`archive` reads a .pt2 file for `export`.
"""

from npurt._torch.export import from_torch as from_torch
