"""A verdict is for every value of every free size, or says which it is for."""

import pytest

import paralang as para
from paralang.dsl.program import CheckedProgram
from paralang.dsl.report import as_text, report


def printed(text):
    return as_text({"file": "model.para", **report(CheckedProgram.loads(text))})


def cell(left, right, wires="x : [n, k]"):
    bodies = (body if "return" in body else f"return {body}" for body in (left, right))
    layers = (f"layer {name}({wires}) {{\n{body}\n}}" for name, body in zip("fg", bodies, strict=True))
    return "\n".join([*layers, "cell c : f => g"])


def branching(condition, then="x", otherwise="2 * x"):
    return f"if {condition} {{ y = {then} }} else {{ y = {otherwise} }}\nreturn y"


def counter(first, step="s + 1"):
    return f"state s : [] = {first}\nif training {{ next s = {step} }}\nreturn s * x"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (cell(branching("k > 8"), "x"), "for features = 1"),
        (cell(branching("k != 37"), "x"), "for features = 37"),
        (cell(branching("k < 500"), "x"), "for features = 500"),
        (cell(branching("k * k != 121"), "x"), "for features = 11"),
        (cell(branching("k % 7 != 0"), "x"), "for features = 7"),
        (cell(branching("k - 6"), "x"), "for features = 6"),
        (cell(branching("sqrt(k) > 2"), "x"), "for features = 1"),
        (cell("minimum(k, 20) * x", "k * x"), "for features = 21"),
        (cell("where(k - 6, 1, 2) * x", "x"), "for features = 6"),
        (cell(branching("k > 8", otherwise="concat(x, x)"), "x"), "different types"),
        (cell("x * [1, 2, 3] * k", "x * [1, 2, 3] * 3"), "for features = 1"),
        (cell(branching("k != l"), "x", "x : [n, k], z : [n, l]"), "(features, features_2) = (1, 1)"),
        ("dim depth\ncell c : tanh ^ depth => tanh ; tanh", "for depth = 1"),
        ("dim depth\ncell c : relu ^ depth => relu", "for depth = 0"),
        ("dim a\ndim b\ncell c : tanh ^ a => tanh ^ b", "for (a, b) = "),
        ("dim i\nconst widths = [2, 3, 4]\ncell c : weight[widths[i]] => weight[4]", "different types"),
        (cell("state s : [] = 2\nreturn s * x", "state s : [] = 3\nreturn s * x"), "the result"),
        (cell(counter(2), counter(3)), "the first `g.s`"),
        (cell(counter("normal[1]"), counter("normal[2]")), "the first `g.s`"),
        (cell("state s : [k] = uniform[0, 1]\nreturn s * x", "noise(rows_sum(x)) * x"), "the result"),
        (cell("M @ x", "A @ x", "M : [n, n], x : [n, k]"), "edges of input 1"),
        (cell("M @ x", "N @ x", "M : [n, n], N : [n, n], x : [n, k]"), "edges of input 2"),
    ],
)
def test_false_somewhere(text, words):
    with pytest.raises(para.ParaError) as error:
        para.loads(text)
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("cell c : swap ; add => add", "proved"),
        (cell("x * [1, 2, 3]", "[1, 2, 3] * x"), "proved"),
        (cell(branching("k + 1 > 0"), "x"), "proved"),
        (cell("state s : [] = 2\nreturn s * x", "2 * x"), "proved"),
        (cell(counter("normal[1]"), counter("normal[1]", "1 + s")), "proved"),
        (cell("M @ (x + 0)", "M @ x", "M : [n, n], x : [n, k]"), "proved"),
        (
            cell(branching("k > 2", "x * [1, 2, 3]"), branching("k > 2", "[1, 2, 3] * x", "x")),
            "proved for features = 3",
        ),
        (cell("assert k == 7\nreturn x", "x"), "tested for features = 7"),
        ("cell c : slice[0, 4] => id", "proved for features = 4"),
        ("dim depth\ncell c : tanh ^ depth ; tanh => tanh ; tanh ^ depth", "tested for depth = 0, 1, 2, 3, 4, 5, 8"),
        ("cell c : relu ; relu => relu", "tested (36 trials) for features = 2, 5, 8"),
    ],
)
def test_true_as_far_as_is_said(text, line):
    assert printed(text).splitlines()[-1] == f"cell c: {line}"
    assert (para.loads(text).cells["c"] == "proved") == (line == "proved")


def test_properties_that_hang_on_a_size_say_so():
    text = printed(f"layer f(x : [n, k]) {{\n{branching('k > 5', 'x', 'A @ x')}\n}}\ndiagram main = f")
    assert "hops         varies: 1 for features = 1, 2, 3, 4, 5; 0 for features = 6, 8, 24" in text
    assert "tried for    features = 1, 2, 3, 4, 5, 6, 8, 24" in text
    text = printed("dim depth\ndiagram main = gcn[4] ; gcn[4] ^ depth")
    assert "hops         varies: 2 for depth = 1; 3 for depth = 2" in text and "equivariant  yes" in text


PARTS = """
dim depth
diagram encoder = gcn[4] ^ depth
diagram head = weight[2]
diagram main = encoder ; head
"""


@pytest.mark.parametrize(
    ("condition", "good", "bad"),
    [
        ("hops(encoder) <= 2", {"depth": 2}, {"depth": 3}),
        ("hops(encoder ; encoder) <= 4", {"depth": 2}, {"depth": 3}),
        ("depth - 3", {"depth": 2}, {"depth": 3}),
        ("6 // depth > 1", {"depth": 2}, {"depth": 0}),
        ("size(encoder) <= 40", {"depth": 1}, {"depth": 1, "features": 10}),
        ("sqrt(size(head)) < 3", {"depth": 1}, {"depth": 0}),
        ("size(head) == 8", {"depth": 1}, {"depth": 0}),
    ],
)
def test_an_assertion_is_checked_whatever_it_names(condition, good, bad, tmp_path):
    (tmp_path / "parts.para").write_text(f"{PARTS}assert {condition}")
    (tmp_path / "top.para").write_text('import "parts.para"')
    direct, imported = (para.load(tmp_path / name)["main"] for name in ("parts.para", "top.para"))
    saved = para.loads(direct.morphism.source())["main"]
    for diagram in (direct, imported, saved, direct >> para.std.relu):
        diagram.compile(**{"features": 9} | good)
        with pytest.raises(para.ParaError):
            diagram.compile(**{"features": 9} | bad)


def test_the_text_alone_may_size_a_part():
    program = para.loads("diagram head = weight[2]\ndiagram main : [n, 9] -> [n, 2] = head\nassert size(head) < 9")
    with pytest.raises(para.ParaError, match="this is 18"):
        program["main"].compile()


def test_features_is_the_width_of_the_input_whatever_the_type_calls_it():
    program = para.loads("dim features\ndiagram main : [n, 5] -> [n, 2] = weight[2]\nassert features < 5")
    with pytest.raises(para.ParaError, match="features < 5"):
        program["main"].compile()


def test_an_assertion_that_other_sizes_do_not_suit_leaves_the_saved_text_sound():
    text = "dim features\ndiagram head = weight[2]\ndiagram main = weight[4] ; head\nassert size(head) == 8"
    source = para.loads(text)["main"].morphism.bind({"features": 9}).source()
    assert para.loads(source)["main"].type == "[n, 9] -> [n, 2]"
