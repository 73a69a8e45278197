"""The model that `Diagram.compile` gives."""

from collections.abc import Mapping
from typing import Any

from paralang.compiler import model
from paralang.runtime.errors import optional
from paralang.runtime.graph import Graph


class Model(model.Model):
    def to_torch(self, params: Mapping[str, Any] | None = None, graph: Graph | None = None) -> Any:
        """A `torch.nn.Module` that shares the memory of `params`, or has fresh ones as `init` gives for `graph`."""
        optional("torch", "torch", "to_torch")
        from paralang.export.torch_module import TorchModule

        return TorchModule(self, params, graph)
