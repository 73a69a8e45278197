"""A LINQS folder: `NAME.content` has an id, features and a class in each row, and `NAME.cites` has "cited, citing"."""

from dataclasses import replace
from pathlib import Path

from .....runtime.errors import InputError
from .....runtime.serve.columns import Table
from ...source import Options, Source
from .tables import read_tables


def read_linqs(cites: Path, options: Options) -> Source:
    content = next(iter(sorted(cites.parent.glob("*.content*"))), None)
    if content is None:
        raise InputError(f"{cites.parent} has {cites.name}, but no .content file that lists the papers")
    source = read_tables(
        Options(nodes=content, edges=cites, endpoints="2,1", store=options.store, encoding=options.encoding)
    )
    assert source.links is not None and source.node_table is not None
    label = source.node_table.columns[-1]
    source.y = Table(str(content), source.nodes, (replace(label, name="class"),))
    source.node_table = source.node_table.without([label])
    source.links.directed, source.options = True, {}
    source.notes.append("an edge runs from the citing paper to the cited one; most published results use --undirected")
    return source
