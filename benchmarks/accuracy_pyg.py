"""The recipe of examples/gat.para in PyTorch Geometric, to tell a gap in the recipe from a fault in paralang."""

from pathlib import Path

import graphs
import torch
import torch_models
from torch.nn import functional
from torch_geometric.nn import GATConv
from workloads import WORKLOADS

EPOCHS, PATIENCE = 1000, 100


def gat_accuracy(path: Path, seed: int, output_heads: float = 1, rate: float = 0.005, decay: float = 5e-4) -> float:
    """The test accuracy at the epoch that is best on the validation nodes."""
    torch.manual_seed(seed)
    arrays, shape = graphs.read_citations(path), WORKLOADS["gat-cora"]
    problem = graphs.Problem(arrays["edge_index"], graphs.features_in(arrays), arrays["y"], arrays["train_mask"])
    layers = [
        GATConv(problem.features, shape.width, shape.heads, dropout=shape.drop),
        GATConv(shape.width * shape.heads, problem.classes, int(output_heads), concat=False, dropout=shape.drop),
    ]
    model = torch_models.NodeClassifier(shape, problem, layers, lambda layer, edges, h, first: layer(h, edges))
    x = torch_models.features(problem, keep_sparse=True)
    edges, y, train, val, test = (
        torch.from_numpy(arrays[key]) for key in ("edge_index", "y", "train_mask", "val_mask", "test_mask")
    )
    optimizer = torch.optim.Adam(model.parameters(), rate, weight_decay=decay)
    best, best_epoch, accuracy = (0, -torch.inf), 0, 0.0
    for epoch in range(EPOCHS):
        optimizer.zero_grad()
        functional.cross_entropy(model.train()(edges, x)[train], y[train]).backward()
        optimizer.step()
        with torch.no_grad():
            logits = model.eval()(edges, x)
        right = logits.argmax(1) == y
        rank = right[val].sum().item(), -functional.cross_entropy(logits[val], y[val]).item()
        if rank > best:
            best, best_epoch, accuracy = rank, epoch, right[test].double().mean().item()
        if epoch - best_epoch >= PATIENCE:
            break
    return accuracy
