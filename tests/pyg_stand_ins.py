"""By brute force, the few functions for which PyTorch Geometric needs its compiled companion, pyg-lib."""

import itertools
from types import SimpleNamespace

import torch
import torch_geometric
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


def knn(points, queries, point_starts, query_starts, k, cosine, workers):
    """Each query above its nearest points, from the nearest on. The library's layers ask among the points."""
    assert points is queries and not cosine
    pairs = []
    for start, stop in itertools.pairwise([0, len(points)] if point_starts is None else point_starts.tolist()):
        own = points[start:stop].detach()
        nearest = torch.cdist(own, own, compute_mode="donot_use_mm_for_euclid_dist").topk(k, largest=False).indices
        pairs.append(start + torch.stack([torch.arange(len(own)).repeat_interleave(k), nearest.flatten()]))
    return torch.cat(pairs, 1)


def install(monkeypatch):
    monkeypatch.setattr(torch_geometric.typing, "WITH_KNN", True)
    monkeypatch.setattr(torch.ops, "pyg", SimpleNamespace(knn=knn))
    monkeypatch.setattr(spline_conv, "spline_basis", spline_basis)
    monkeypatch.setattr(spline_conv, "spline_weighting", spline_weighting)
