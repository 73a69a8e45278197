import subprocess
import sys

import pytest

import paralang as para
from paralang.dsl.program import CheckedProgram
from paralang.dsl.resolve import modules

FILES = {
    "main.para": """
        import "parts/layers.para"
        dim k = 2
        layer linear[l](x) { return 3 * weight[l](x) }
        layer sum(x) { return x }
        diagram main = block ; linear[k] ; mlp[3, 3] ; softmax ; sum
        train main { optimizer = slow }""",
    "parts/layers.para": """
        import "sizes.para"
        diagram block = linear[hidden] as inner ; relu
        diagram main = id
        optimizer slow(p, grad, step) { return sgd[1e-5](p, grad, step) }
        train block { epochs = 7 }""",
    "parts/sizes.para": "dim hidden = 4",
}


@pytest.fixture
def main(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path / "main.para"


def test_own_names_shadow_others_but_change_no_other_file(main):
    assert para.load(main)["main"].parameters == {
        "inner.W": "[features, 4]",
        "inner.b": "[4]",
        "linear.weight.W": "[4, 2]",
        "mlp.linear.W": "[2, 3]",
        "mlp.linear.b": "[3]",
        "mlp.linear_2.W": "[3, 3]",
        "mlp.linear_2.b": "[3]",
    }


def test_an_import_brings_no_train_block(main):
    assert CheckedProgram.load(main).diagram("block").schedule.given == frozenset()


def test_an_imported_dim_can_be_set(main):
    assert CheckedProgram.load(main, {"hidden": 9}).diagram("block").type == "[n, features] -> [n, 9]"


def test_source_stands_alone_and_outlives_the_library(main, monkeypatch):
    morphism = CheckedProgram.load(main, {"hidden": 9}).diagram().bind({"features": 5})
    text, objective = morphism.source(), morphism.objective("mse")
    monkeypatch.setattr(modules.library(), "definitions", {})
    monkeypatch.setitem(modules.library().names, "relu", modules.library().names["gelu"])
    for _ in range(2):
        reopened = CheckedProgram.loads(text).diagram(morphism.name).bind(morphism.bound)
        assert reopened.network(True).outputs == objective.network.outputs
        assert reopened.objective("mse").updates == objective.updates
        text = reopened.source()


def test_text_without_a_folder_reads_no_file(main):
    with pytest.raises(para.ParaError, match="must stand on its own"):
        CheckedProgram.loads(f'import "{main}"')


def test_a_file_imported_twice_is_one_file(main):
    main.write_text('import "parts/sizes.para"\nimport "parts/layers.para"\ndiagram main = block ; linear[hidden]')
    assert para.load(main)["main"].type == "[n, features] -> [n, 4]"


def test_only_the_library_definitions_that_are_used_are_parsed():
    script = """
import paralang as para
from paralang.dsl.resolve import modules
para.loads("diagram main = gcn[4] ; relu")
print(*modules.library().definitions)
"""
    parsed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert set(parsed.split()) == {"gcn", "sym_norm", "degree", "A", "relu"}


USES_OF_A_NAME = [
    "dim NAME = 3\ndiagram main : [n, NAME] -> [n, 3] = linear[NAME]",
    'import "other.para"\ndiagram main = NAME ; linear[2] as NAME',
    "context NAME : [n, n]\ndiagram main = gcn[2] under NAME",
    "layer main(x : [n, NAME]) { param W : [NAME, 2] = glorot\n return x @ W }",
    """layer f(x) { param W : [] = 1\n param NAME : [] = 2\n return x * W * NAME }
       diagram main = (f ; weight[2]) with { W = 2 * NAME }""",
]


@pytest.mark.parametrize("text", USES_OF_A_NAME)
def test_a_name_that_the_library_gains_changes_no_program(text, tmp_path):
    found = []
    for name in ("unheard_of", "gatv2"):
        (tmp_path / "other.para").write_text(f"diagram {name} = weight[5]")
        (tmp_path / "main.para").write_text(text.replace("NAME", name))
        main = para.load(tmp_path / "main.para")["main"]
        found.append(str((main.type, main.parameters)).replace(name, "NAME"))
    assert found[0] == found[1]
