"""By brute force, the few functions for which PyTorch Geometric needs its compiled companion, pyg-lib."""

import itertools

import torch
from torch_geometric.nn.conv import spline_conv

# The pieces of the uniform B-spline of each degree, as coefficients of 1, t, t², ... within one interval.
PIECES = {
    1: torch.tensor([[1, -1], [0, 1]]).double(),
    2: torch.tensor([[1, -2, 1], [1, 2, -2], [0, 0, 1]]).double() / 2,
    3: torch.tensor([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]).double() / 6,
}


def spline_basis(u, sizes, is_open, degree):
    place = u * (sizes - degree * is_open)
    pieces = torch.stack([place.frac() ** i for i in range(degree + 1)], -1) @ PIECES[degree].T
    corners = torch.tensor(list(itertools.product(range(degree + 1), repeat=len(sizes))))
    index = (place.long()[:, None] + corners) % sizes * (sizes.cumprod(0) // sizes)
    return pieces[:, torch.arange(len(sizes)), corners].prod(-1), index.sum(-1)


def spline_weighting(x, weight, basis, index):
    return torch.einsum("ek,eckl,ec->el", x, weight[index], basis)


def install(assign=setattr):
    assign(spline_conv, "spline_basis", spline_basis)
    assign(spline_conv, "spline_weighting", spline_weighting)
