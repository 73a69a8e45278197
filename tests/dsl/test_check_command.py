import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from paralang.cli import application
from paralang.cli.common import overrides

PAPER = sorted(Path(__file__).parents[2].glob("examples/paper/*.para"))
MODEL = """
dim hidden = 4
context bond : [edges(A), 2]
diagram stack[f] = f ; f
diagram main = linear[hidden] as first ; batch_norm ; id | bond ; gine[id, project = true] ; pool_sum
cell unit : id ; relu => relu
assert size(main) < 100
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.para").write_text(MODEL)
    Path("bad.para").write_text("diagram main = rleu")
    return lambda *arguments: CliRunner().invoke(application(["check"]), ["check", *map(str, arguments)])


def test_text(check):
    lines = check("model.para").stdout.splitlines()
    assert [line for line in lines if not line.startswith(("  gcnn         no: ", "  hops         unbounded: "))] == [
        "model.para: ok",
        "",
        "stack : generic, and checked where it is used",
        "",
        "main : [n, features] -> [graphs, 4]",
        "  contexts     A : [n, n]",
        "               bond : [edges(A), 2]",
        "  parameters   first.W          : [features, 4]",
        "               first.b          : [4]",
        "               batch_norm.scale : [4]",
        "               batch_norm.shift : [4]",
        "               gine.edge.W      : [2, 4]",
        "               gine.edge.b      : [4]",
        "  state        batch_norm.running_mean : [4]",
        "               batch_norm.running_var  : [4]",
        "  equivariant  yes",
        "  size         4 * features + 24",
        "",
        "cell unit: proved",
        "assert size(main) < 100: is checked when the dims have values",
    ]


def test_json_covers_good_and_bad_files(check):
    result = check("model.para", "bad.para", "missing.para", "--json", "--set", "hidden=2", "--set", "features=3")
    good, bad, missing = json.loads(result.stdout)["files"]
    main = good["diagrams"]["main"]
    assert (result.exit_code, good["ok"], bad["ok"], missing["ok"]) == (1, True, False, False)
    assert main["properties"] == {"gcnn": False, "equivariant": True, "hops": None, "size": 18}
    assert main["parameters"]["first.W"] == {"type": "[3, 2]", "size": 6} and main["reasons"].keys() == {"gcnn", "hops"}
    assert good["assertions"] == [{"condition": "size(main) < 100", "holds": True}]
    assert [bad["errors"][0][key] for key in ("line", "column", "message")] == [1, 16, "unknown name `rleu`"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["bad.para"], 1, "bad.para:1:16: error: unknown name"),
        (["missing.para"], 1, "missing.para: error: No such file"),
        (["model.para", "--set", "hiden=3"], 1, "did you mean `hidden`?"),
        (["model.para", "--set", "hidden=0.5"], 1, "must be a whole number"),
        (["model.para", "--set", "features=100"], 1, "the assertion `size(main) < 100` is false"),
        (["model.para", "--diagram", "mian"], 1, "did you mean `main`?"),
        (["model.para", "--set", "hidden"], 2, "is not NAME=VALUE"),
        ([], 2, "Missing argument"),
    ],
)
def test_faults(check, arguments, status, message):
    result = check(*arguments)
    assert (result.exit_code, result.stdout) == (status, "") and message in result.stderr


def test_a_file_that_is_not_utf8(check):
    Path("wide.para").write_text(MODEL, "utf-16")
    assert "wide.para:1:1: error: this file is not UTF-8" in check("wide.para").stderr


def test_the_papers_examples_hold(check):
    files = json.loads(check(*PAPER, "--json").stdout)["files"]
    assert all(file["ok"] and all(claim["holds"] for claim in file["assertions"]) for file in files)
    verdicts = {name: cell["verdict"] for file in files for name, cell in file["cells"].items()}
    assert {verdicts[name] for name in ("interchange", "counit", "natural", "copying", "fold")} == {"proved"}


def test_values_are_read_as_people_type_them():
    typed = ["a=.2", "b=5e-4", "c=true", "d=False", "e=[8, 4]", "f = -3"]
    assert overrides(typed) == {"a": 0.2, "b": 5e-4, "c": True, "d": False, "e": [8, 4], "f": -3}
