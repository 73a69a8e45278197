"""Data sets by name: one is built in, and the others are downloaded from their makers, once."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path

import numpy as np

from .....runtime.errors import InputError, optional
from .....runtime.serve.columns import Column, Table
from .....runtime.serve.direction import Links
from ...source import Source

PLANETOID_URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
TU_URL = "https://www.chrsmrrs.com/graphkerneldatasets"
PLANETOID_SETS = ("cora", "citeseer", "pubmed")
TU_SETS = (
    *("AIDS", "BZR", "COLLAB", "COX2", "DD", "DHFR", "ENZYMES", "FRANKENSTEIN", "IMDB-BINARY", "IMDB-MULTI", "MUTAG"),
    *("Mutagenicity", "NCI1", "NCI109", "PROTEINS", "PROTEINS_full", "PTC_MR", "REDDIT-BINARY", "REDDIT-MULTI-5K"),
)

# W. W. Zachary, "An information flow model for conflict and fission in small groups", Journal of Anthropological
# Research 33 (1977). Members are numbered from 0, and each has those of its friends that come later.
_KARATE_FRIENDS = {
    0: (1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 17, 19, 21, 31), 1: (2, 3, 7, 13, 17, 19, 21, 30),
    2: (3, 7, 8, 9, 13, 27, 28, 32), 3: (7, 12, 13), 4: (6, 10), 5: (6, 10, 16), 6: (16,), 8: (30, 32, 33), 9: (33,),
    13: (33,), 14: (32, 33), 15: (32, 33), 18: (32, 33), 19: (33,), 20: (32, 33), 22: (32, 33),
    23: (25, 27, 29, 32, 33), 24: (25, 27, 31), 25: (31,), 26: (29, 33), 27: (33,), 28: (31, 33), 29: (32, 33),
    30: (32, 33), 31: (32, 33), 32: (33,),
}  # fmt: skip
_KARATE_WITH_MR_HI = (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 16, 17, 19, 21)


def karate() -> Source:
    """Which of two clubs each of 34 members joined. A member's only feature is who they are."""
    title = "karate (Zachary, 1977)"
    start, end = np.array([(member, friend) for member, friends in _KARATE_FRIENDS.items() for friend in friends]).T
    club = Column(
        "club", np.isin(np.arange(34), _KARATE_WITH_MR_HI).astype(int), np.array(["Officer", "Mr. Hi"], object)
    )
    table = Table(title, 34, (club,))
    return Source(
        title, 34, Links(title, start, end, directed=False), node_table=table, x=np.eye(34, dtype=np.float32), y=table
    )


def download(name: str) -> Path | None:
    """The folder of the data set with this name, if it is one. `tu:NAME` is any set of the TU collection."""
    if name.lower() in PLANETOID_SETS:
        from .planetoid import PARTS

        files = [_fetch(f"{PLANETOID_URL}/ind.{name.lower()}.{part}", name.lower()) for part in PARTS]
        return files[0].parent
    tu = {known.lower(): known for known in TU_SETS}.get(name.lower().removeprefix("tu:"))
    if tu is None and (asked := re.fullmatch(r"(?i:tu):([\w-]+)", name)):
        tu = asked[1]
    return None if tu is None else _fetch(f"{TU_URL}/{tu}.zip", "tu").parent / tu


def cache_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("paralang") / "data"


def _fetch(url: str, folder: str) -> Path:
    pooch = optional("pooch", "datasets", "downloading a data set")
    path = cache_folder() / folder / url.rpartition("/")[2]
    unzip = pooch.Unzip(extract_dir=".") if path.suffix == ".zip" else None
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, None, path.name, path.parent, unzip)
    except (OSError, zipfile.BadZipFile) as error:
        if path.exists():
            path.unlink()  # or a bad download would be trusted from now on
        raise InputError(f"cannot download {url}: {error}") from None
    return path
