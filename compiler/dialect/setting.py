"""What a compilation may assume, and which optimisations it applies."""

from dataclasses import dataclass

from ...ir.analysis.dependence import CONTEXT_ROLES, varying
from ...ir.dataflow import Dataflow
from ...ir.nodes import Node


@dataclass(frozen=True)
class Optimisations:
    """Each leaves finite results the same up to rounding. Tests switch them off to show that."""

    reassociate: bool = True
    keep_sparse: bool = True
    skip_rows: bool = True
    hoist: bool = True
    fuse: bool = True
    reuse_buffers: bool = True


ALL = Optimisations()


@dataclass(frozen=True)
class Setting:
    dtype: str
    optimisations: Optimisations = ALL
    differentiated: bool = False
    fixed_roles: frozenset[str] = CONTEXT_ROLES  # the inputs that are bound with the graph
    sparse: tuple[str, ...] = ()  # the data inputs that arrive as sparse matrices
    levels: int | None = None  # how many of the caller's node sets are smaller than the last, which has every node

    def varying(self, program: Dataflow) -> set[Node]:
        """The nodes whose value may differ between calls on one graph."""
        return varying(program.order, self.fixed_roles if self.optimisations.hoist else frozenset())
