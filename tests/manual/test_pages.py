import runpy
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import paralang as para

ROOT = Path(__file__).resolve().parents[2]
TUTORIAL = ROOT / "examples" / "tutorial"


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def test_the_command_line_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "make_cli.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "run `python docs/make_cli.py`"


def test_the_package_runs_as_a_program_and_knows_its_version():
    assert python("-m", "paralang", "--version") == f"para {version('paralang')}\n"


def test_importing_loads_neither_the_lexer_nor_the_magic():
    loaded = python("-c", "import sys, paralang; paralang.loads('diagram main = relu'); print(*sys.modules)").split()
    assert "paralang.diagram" in loaded and {"pygments", "IPython"}.isdisjoint(loaded)


@pytest.mark.parametrize("folder", [TUTORIAL, TUTORIAL.with_name("shop")], ids=lambda folder: folder.name)
def test_the_examples_tables_are_what_their_script_writes(tmp_path, folder):
    runpy.run_path(str(folder / "make_data.py"))["write"](tmp_path)
    written, kept = ({file.name: file.read_text() for file in each.glob("*.csv")} for each in (tmp_path, folder))
    assert written and written == kept


def test_the_graph_helps_in_the_tutorial():
    program = para.loads((ROOT / "docs" / "tutorial.md").read_text("utf-8").split("```para\n")[1].split("```")[0])

    def accuracy(**edges):
        data = para.read_data(nodes=TUTORIAL / "members.csv", target="sport", **edges)
        return para.train(program, data).metrics["test"]["accuracy"]

    assert accuracy() < 0.6
    assert accuracy(edges=TUTORIAL / "friends.csv", directed=False) > 0.85
