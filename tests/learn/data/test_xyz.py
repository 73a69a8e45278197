"""Extended XYZ."""

import gzip
from itertools import product

import numpy as np
import pytest

import paralang as para

pytest.importorskip("ase")

HEAD = "Properties=species:S:1:pos:R:3:forces:R:3"
WATER = f"""3
{HEAD} energy=-2080.125 name=first split=train
O 0 0 0 0.1 0.2 0.3
H 1 0 0 0.4 0.5 0.6
H 0 1 0 0.7 0.8 0.9
2
{HEAD} energy=-7.5 name="the second" split=test
Na 0 0 0 1 2 3
Cl 0 0 2 4 5 6
"""


def read(tmp_path, text, name="frames.xyz", **options):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return para.read_data(tmp_path / name, **{"cutoff": 1.2, **options})


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (WATER, "frames.xyz"),
        (WATER, "frames.extxyz.gz"),
        ("\ufeff" + WATER.replace("\n", "\r\n"), "frames.XYZ"),
        ("\n" + WATER.replace("\n2\n", "\n\n 2 \n") + "\n\n", "frames.xyz"),
        (WATER.replace("O 0 0 0 ", "o\t0\t0\t0\t").rstrip(), "frames.xyz"),
    ],
)
def test_frames_are_graphs_with_targets_in_two_tables(tmp_path, text, name):
    data = read(tmp_path, text, name, target="energy,forces", id="name")
    assert data.graph.graph_sizes.tolist() == [3, 2] and data.graph_ids.tolist() == ["first", "the second"]
    assert data.x.tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 2]]
    assert sorted(zip(*data.graph.relation("A")[:2], strict=True)) == [(0, 1), (0, 2), (1, 0), (2, 0)]
    assert not data.graph.context("shift").any()
    assert data.y.columns[0].numbers().tolist() == [-2080.125, -7.5]
    assert data.train.tolist() == [True, False] and data.test.tolist() == [False, True]
    ((axis, forces),) = data.further_y
    assert [column.numbers()[3] for column in forces.columns] == [1, 2, 3]
    codes, names = data.tables[axis].one("species").categories()
    assert [names[code] for code in codes] == ["O", "H", "H", "Na", "Cl"]


@pytest.mark.parametrize("periodic", ["T T T", "T F T"])
def test_a_periodic_cell_gives_every_image_within_the_cutoff(tmp_path, periodic):
    cell, positions = np.array([[2, 0, 0], [0.5, 2, 0], [0, 0.3, 3]]), np.array([[0.1, 0.2, 0.3], [3.5, 1, -1]])
    atoms = "".join(f"Si {x} {y} {z}\n" for x, y, z in positions)
    data = read(tmp_path, f'2\nLattice="{" ".join(map(str, cell.flat))}" pbc="{periodic}"\n{atoms}', cutoff=3.1)
    source, target, _ = data.graph.relation("A")
    found = np.c_[source, target, data.x[source] - data.x[target] + data.graph.context("shift")]
    images = product(*(range(-4, 5) if flag == "T" else [0] for flag in periodic.split()))
    pairs = [[j, i, *(positions[j] - positions[i] + image @ cell)] for image in images for i in (0, 1) for j in (0, 1)]
    expected = [pair for pair in pairs if 0 < np.linalg.norm(pair[2:]) < 3.1]
    assert sorted(found.round(9).tolist()) == sorted(np.round(expected, 9).tolist())


def test_a_property_that_a_frame_lacks_is_blank(tmp_path):
    data = read(tmp_path, WATER + "1\nplain text, as it's written\nHe 0 0 0 9 9 9\n", target="energy,forces")
    assert np.isnan(data.y.columns[0].numbers()).tolist() == [False, False, True]
    assert np.isnan(data.further_y[0][1].columns[0].numbers()).tolist() == [False] * 5 + [True]
    assert any("not named in `Properties`" in note for note in data.notes)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "has no atoms"),
        (WATER, {"cutoff": None}, "--cutoff 5"),
        (WATER, {"cutoff": "wide"}, "must be a positive number"),
        (WATER, {"undirected": True}, "--undirected is not for atoms"),
        (WATER, {"target": "energy,force"}, "no column `force`"),
        (WATER, {"target": "energy,forces", "features": "forces_1"}, "`forces_1` is a target"),
        (WATER.replace("3\n", "2\n", 1), {}, "xyz:5: a frame starts with its number of atoms"),
        (WATER.replace("\n2\n", "\n3\n"), {}, "xyz:6: the file ends inside this frame"),
        (WATER.replace(" 0.6", ""), {}, "xyz:4: this line has 6 fields"),
        (WATER.replace("Cl", "Qq"), {}, "xyz:6: .* 'Qq' is no element"),
        (WATER.replace("0.5", "0,5"), {}, "xyz:1: .*0,5"),
        (WATER.replace("H 1 0", "H nan 0"), {}, "xyz:4: the position is not finite"),
        (WATER.replace("H 0 1", "H 1 0"), {}, "xyz:5: this atom is in the same place as that of line 4"),
        (WATER.replace(":pos:", ":place:"), {}, "xyz:2: `Properties` must have"),
        (WATER.replace("name=first", 'pbc="T T T"'), {}, "xyz:2: the frame is periodic"),
    ],
)
def test_faults_are_named(tmp_path, text, options, message):
    with pytest.raises(para.InputError, match=message):
        read(tmp_path, text, **options)
