"""The manual's reference is made from the library, and the examples check."""

import runpy
from pathlib import Path

import pytest

import paralang as para
from paralang.dsl.resolve.modules import library_definitions

ROOT = Path(__file__).resolve().parents[3]


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_library.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run python docs/make_library.py"


def test_every_public_definition_has_a_doc_comment():
    public = [definition for _, definition in library_definitions() if not definition.name.startswith("_")]
    assert public and [definition.name for definition in public if not definition.doc] == []


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.para")), ids=lambda path: path.stem)
def test_an_example_trains_every_parameter(path):
    main = para.load(path)["main"].morphism
    objective = main.bind(dict.fromkeys(main.dims, 5)).objective()
    assert objective.updates and objective.updates.keys() == objective.network.params.keys()
