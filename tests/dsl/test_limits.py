"""Whatever the text, checking ends in a program or a `ParaError`."""

import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

import paralang as para
from paralang.dsl.elaborate.builtins import BUILT_IN
from paralang.dsl.elaborate.elaboration import Elaboration
from paralang.dsl.program import CheckedProgram
from paralang.dsl.report import as_text, report
from paralang.dsl.syntax import limits

FAULTS = Path(__file__).with_name("faults.txt").read_text("utf-8")
SEEDS = [text for text in re.findall(r"(?ms)^=== .*?\n(.*?)^---", FAULTS) if not re.search(r"import|\d{4}", text)]
SEEDS += [path.read_text("utf-8") for path in sorted(Path(__file__).parents[2].glob("examples/paper/*.para"))]
TOKEN = re.compile(r"\w+(?:\.\w+)*|[-=]>|\.+|\n|\S")
WORDS = sorted({word for text in SEEDS for word in TOKEN.findall(re.sub("#.*", "", text))})


def mutated(seed):
    """A known program with a few tokens changed, mostly for others of their kind, so that it often still parses."""
    choose = random.Random(seed)
    tokens = TOKEN.findall(re.sub("#.*", "", choose.choice(SEEDS)))
    names = [word for word in (*WORDS, *dir(para.std)) if word[0].isalnum()] + ["[]", "[1, 2]", "-1", "(id | id)"]
    for _ in range(choose.randint(1, 3)):
        at = choose.randrange(len(tokens))
        if choose.random() < 0.2:
            tokens[at : at + choose.randint(0, 1)] = choose.choices(WORDS, k=choose.randint(0, 2))
        else:
            at = choose.choice([i for i, token in enumerate(tokens) if token[0].isalnum()][1:] or [0])
            tokens[at] = choose.choice(
                choose.choice([names, [token for token in tokens if token[0].isalnum()] or names])
            )
    return " ".join(tokens)


FORMS = [
    *("E ; E", "E | E", "E ^ E", "E with E", "E under E", "E as L", "E as shared s", "E for i in E", "E for i in E..E"),
    *("E(E)", "E(E, E)", "E(E, E, E)", "E()", "E[E]", "E[E, E]", "[E, E]", "-E", "not E", "E with { W = E }"),
    *(f"E {sign} E" for sign in ("+", "-", "*", "/", "//", "%", "**", "@", "<", "==", "and", "or")),
]
ATOMS = ["x", "x", "A", "k", "d", "f", "g", "0", "1", "2", "0.5", "[]", "training"]
ATOMS += ["weight[2]", "linear[k]", "gcn[d]", "low_rank[1]", "adam[0.1]"]
PLACES = [
    "diagram main = E",
    "diagram main : [n, 2] -> [n, l] = E",
    "layer main(x : [n, k]) { return E }",
    "layer main(x : [n, k]) { if E { y = E } else { y = x }\n return y }",
    "layer main(x : [n, k], e : [edges(E), E]) -> [n, E] { return E }",
    "layer main(x : [n, k]) { param W : [E, E] = E\n state m : [k] = E\n next m = E\n return x }",
    "reparam r { param U : [k, E] = E\n W = E }\ndiagram main = weight[2] with r",
    "optimizer o(x, grad, step) { state m = E\n get E\n return E }",
    "diagram main = linear[2]\ntrain main { loss = E\n optimizer = E\n epochs = E\n fanout = E }",
    "const c = E\ndim e = E\ncontext b : [E, E]",
    "cell c : E => E",
    "cell c : weight[2] => weight[2] by { weight.W = E }",
    "assert size(E) > E or gcnn(E)",
]


def ill_typed(seed):
    """A program that parses, in which anything may stand anywhere."""
    choose = random.Random(seed)

    def filled(template, depth):
        return re.sub(r"\bE\b", lambda _: expression(depth), template).replace(" L", f" a{choose.randrange(99)}")

    def expression(depth):
        if depth and choose.random() < 0.6:
            return f"({filled(choose.choice(FORMS), depth - 1)})"
        return choose.choice(choose.choice([ATOMS, ATOMS, list(BUILT_IN)]))

    prelude = "dim d\ndim k\nconst x = [1, 2]\ndiagram g = relu\nlayer f[s = id](y) { return s(y) }\n"
    return prelude + filled(choose.choice(PLACES), choose.randint(1, 3))


def outcome_of(text):
    try:
        return as_text({"file": "fuzzed", **report(CheckedProgram.loads(text))})
    except para.ParaError as error:
        return str(error)


@pytest.mark.parametrize("make", [mutated, ill_typed])
def test_fuzzed_programs(make):
    for text in map(make, range(600)):
        assert re.match(r"fuzzed: ok|<string>:\d+:\d+: error: ", outcome_of(text)), text


def definitions(count, body):
    return "diagram d0 = id\n" + "".join(f"diagram d{i + 1} = {body.format(i)}\n" for i in range(count))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (limits.SOURCE_CHARACTERS + 1), "at most 1,000,000 characters"),
        ("const c = " + "[" * 5000 + "]" * 5000, "nest at most 150 deep"),
        ("const c = " + "1 + " * 5000 + "1", "nest at most 150 deep"),
        ("const c = " + "9" * 5000, "too large"),
        ("const c = 1e999", "too large"),
        ("const c = 2 ** 62 * 2 ** 62", "too large"),
        (definitions(60, "d{} ; relu"), "at most 50 deep"),
        ("diagram main = ((id ^ 1000) ^ 1000) ^ 1000", "at most 200,000 boxes"),
        ("diagram main = (id for i in 1..10 ** 18)", "at most 200,000 boxes"),
        ("cell c : weight[30000] ^ 2 ; relu => weight[30000] ^ 2 ; abs", "at most 50,000,000 numbers"),
        ("diagram main = expand ^ 100", "at most 16 feature axes"),
        ("dim a\ndim b\nconst c = (a + b + 1) ** 2\nconst d = c * c * c * c * c * c * c", "too intricate"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals(text, message):
    with pytest.raises(para.ParaError, match=message):
        para.loads(text)


@pytest.mark.parametrize("form", ["diagram d{1} = d{0} ; d{0}", "layer d{1}(x) {{ return d{0}(d{0}(x)) }}"])
def test_definitions_that_double_are_refused_before_they_expand(form, monkeypatch):
    monkeypatch.delattr(Elaboration, "spend")
    with pytest.raises(para.ParaError, match="at most 200,000 boxes"):
        para.loads("\n".join(["diagram d0 = id", *(form.format(i, i + 1) for i in range(60))]))


def test_settings_that_double_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "BOXES", 2000)
    with pytest.raises(para.ParaError, match="at most 2,000 boxes"):
        para.loads("diagram twice[f] = f ; f\ndiagram main = " + "twice[" * 20 + "relu" + "]" * 20)


def test_uses_that_never_happen_do_not_count():
    assert para.loads(definitions(20, "d{0} ; d{0} ^ 0"))["d20"] == para.std.id


def test_what_is_within_the_limits_is_checked():
    assert para.loads(definitions(48, "d{} ; relu"))["d48"].type == "[n, features] -> [n, features]"
    assert para.loads("const c = " + "(" * 5000 + "1" + ")" * 5000)


def calls_to_check(text):
    """A measure of work that no clock disturbs."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        outcome = outcome_of(text)
    finally:
        sys.setprofile(None)
    assert outcome.startswith("fuzzed: ok")
    return calls


def test_a_long_chain_takes_work_in_proportion():
    _, short, long = (calls_to_check("diagram main = " + " ; ".join(["gcnn_layer[4]"] * n)) for n in (1, 100, 1000))
    assert long < 11 * short


def test_checking_loads_nothing_heavy(tmp_path):
    (path := tmp_path / "model.para").write_text("diagram main = gcn[4] ; relu\ncell c : id => id")
    script = "import sys, atexit; from paralang.cli import main; atexit.register(lambda: print(*sys.modules)); main()"
    printed = subprocess.run([sys.executable, "-c", script, "check", path], capture_output=True, text=True, check=True)
    assert not {"numba", "llvmlite", "pandas", "scipy"} & set(printed.stdout.split())
