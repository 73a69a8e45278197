"""One module for each format. Its reader takes a path and the `Options`, and returns a `Source`.

To add a format, write its module and give it a line in one of the two tables here. Readers load on first use, as most
need pandas.
"""

import importlib
from typing import Any

BY_SUFFIX = {
    ".npz": "arrays.read_npz",
    ".mtx": "matrix_market.read_mtx",
    ".graphml": "graphml.read_graphml",
    ".gexf": "gexf.read_gexf",
    ".gml": "gml.read_gml",
    ".net": "pajek.read_pajek",
    ".paj": "pajek.read_pajek",
}
ATOMS = (".xyz", ".extxyz")
MOLECULES = (".sdf", ".smi")
# A folder is known by one of its files, which its reader is given.
BY_MEMBER = {
    "*_A.txt": "tu.read_tu",
    "edge.csv*": "ogb.read_ogb",
    "data.npz": "arrays.read_npz",
    "num-node-dict.csv*": "ogb.refuse_heterogeneous",
    "num_nodes_dict.npz": "ogb.refuse_heterogeneous",
    "ind.*.graph": "planetoid.read_planetoid",
    "*.cites": "linqs.read_linqs",
}
TABLES = ("nodes", "edges", "graphs")
MEMBERS = (  # all that a folder's reader may open
    "*_*.txt",
    "ind.*",
    "*.cites",
    "*.content*",
    "*-*.csv*",
    "edge.*",
    "*.npz",
    "raw/*",
    "split/*/*",
    "prepared.json",
    "[0-9]*.npy",
    *(f"*{role}.*" for role in TABLES),
)


def reader(name: str) -> Any:
    module, function = name.split(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), function)
