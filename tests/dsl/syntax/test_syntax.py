import pytest
from meaning import X, checked, paths, run, value_of
from numpy.testing import assert_allclose

import paralang as para

CLEAN = "# café\nlayer σ(x) {\n  return tanh(x)\n}\ndiagram main : [n, 3] -> [n, 2] =\n  linear[2]\n  ; σ\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace("  ", "\t"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", "  \n\n"),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "my model.para").write_bytes(saved.encode())
    assert para.load(path)["main"] == para.loads(saved)["main"] == para.loads(CLEAN)["main"]


@pytest.mark.parametrize(
    ("broken", "whole"),
    [
        ("linear[\n4,\n bias = false,\n]", "linear[4, false]"),
        ("(linear[4]\n)", "linear[4]"),
        ("linear[4] ;\n relu", "linear[4] ; relu"),
        ("\n linear[4] # why\n\n # and why\n ; relu", "linear[4] ; relu"),
        ("relu\n | tanh\n ⊗ id", "relu | tanh | id"),
        ("linear[4]\n with low_rank[2]\n under loops(A)", "linear[4] with low_rank[2]"),
        ("relu ^ 1 +\n 1", "relu ; relu"),
        (
            "(weight[4] with {\n param V : [k, 4] = ones\n W = V\n})",
            "weight[4] with { param V : [k, 4] = ones\nW = V }",
        ),
    ],
)
def test_where_a_line_goes_on(broken, whole):
    assert para.loads(f"diagram main = {broken}")["main"] == para.loads(f"diagram main = {whole}")["main"]


def test_else_and_by_may_start_a_line():
    program = para.loads(
        "layer f(x) {\n if false {\n y = x\n }\n else {\n y = -x\n }\n return y\n}\n"
        "cell c : weight[2] as a => weight[2] as b\n by { a.W = b.W }"
    )
    assert program.cells == {"c": "proved"}


@pytest.mark.parametrize(
    "name", ["add", "sum", "step", "loss", "size", "state", "next", "get", "param", "layer", "train", "cell", "shared"]
)
def test_few_words_are_reserved(name):
    text = f"layer f({name}) {{\n {name} = 2 * {name}\n return {name}\n}}\ndiagram main = f as {name}"
    assert_allclose(run(text)[0][0], 2 * X)
    assert paths(name, f"layer {name}(x) {{ param W : [] = 1\n return W * x }}") == [f"{name}.W"]


def test_names_follow_pythons_rule():
    assert paths("weight[2] as x̂ ; weight[2] as ﬁrst ; weight[2] as 層") == ["x̂.W", "first.W", "層.W"]


@pytest.mark.parametrize(
    "expression",
    ["-2 ** 2", "2 ** -1", "2 ** 3 ** 2", "7 // 2 * 2", "-7 // 2", "-7 % 3", "1 - 2 - 3", "1 < 2 < 2", "not 1 == 2"],
)
def test_arithmetic_is_pythons(expression):
    assert value_of(expression) == eval(expression)


def test_numbers():
    assert value_of("5e-4 + 1.5E2 + 1_000 + 007") == 5e-4 + 1157


@pytest.mark.parametrize(
    ("bare", "bracketed"),
    [
        ("copy ; relu | tanh ; add", "copy ; (relu | tanh) ; add"),
        ("relu | linear[2] ^ 2", "relu | (linear[2] ^ 2)"),
        ("linear[2] as f ^ 2 with low_rank[1]", "((linear[2] as f) ^ 2) with low_rank[1]"),
        ("linear[2] ; linear[2] with low_rank[1]", "linear[2] ; (linear[2] with low_rank[1])"),
    ],
)
def test_precedence_of_diagram_operators(bare, bracketed):
    assert para.loads(f"diagram main = {bare}")["main"] == para.loads(f"diagram main = {bracketed}")["main"]


def test_definitions_come_in_any_order():
    text = "diagram main = f[width]\nconst width = 2 * half\nlayer f[l](x) { return linear[l](x) }\ndim half = 4"
    assert checked(text).type == "[n, features] -> [n, 8]"


def test_an_empty_file_is_a_program():
    assert list(para.loads("")) == list(para.loads("# nothing\n\n")) == []
