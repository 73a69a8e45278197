"""The properties that `assert` and `para check` ask of a network."""

from ...ir.analysis.equivariance import equivariant
from ...ir.analysis.findings import Finding
from ...ir.analysis.gcnn import gcnn
from ...ir.analysis.reach import hops
from ...ir.network import Network
from ...ir.sizes import product, symbol


def size(network: Network) -> Finding:
    """The number of parameters. A row axis counts as a symbol."""
    types = (variable.value.type for variable in network.params.values())
    return Finding(sum(product(type_.shape) * (symbol(str(type_.rows)) if type_.rows else 1) for type_ in types))


ANALYSES = {"gcnn": gcnn, "equivariant": equivariant, "hops": hops, "size": size}
