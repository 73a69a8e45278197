import json
import sys
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import paralang as para

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # a shell puts its own there
    config = Config(HistoryManager={"enabled": False})
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path), colors="nocolor")
    shell.run_cell("%load_ext paralang").raise_error()
    yield shell
    shell.cleanup()
    InteractiveShell.clear_instance()


def run(shell, cell):
    """The cell's result, what it printed, and the pictures that it showed."""
    with capture_output() as captured:
        result = shell.run_cell(cell)
    pictures = [output.data["image/svg+xml"] for output in captured.outputs if "image/svg+xml" in output.data]
    return result, captured.stdout + captured.stderr, pictures


def test_the_example_notebook_runs(shell):
    cells = json.loads((EXAMPLES / "karate.ipynb").read_text(encoding="utf-8"))["cells"]
    pictures = []
    for cell in cells:
        if cell["cell_type"] == "code":
            result, _, shown = run(shell, "".join(cell["source"]))
            result.raise_error()
            pictures += [*shown, *([result.result._repr_svg_()] if hasattr(result.result, "_repr_svg_") else [])]
    assert ["<svg" in picture for picture in pictures] == [True] * 3
    assert len(shell.user_ns["trained"].history) == 100


def test_a_cell_defines_its_diagrams_but_not_its_sizes(shell):
    run(shell, "%%para\ndim width = 4\ndiagram net = gcn[width] ; relu")
    assert shell.user_ns["net"] == para.std.gcn(4) >> para.std.relu
    assert "width" not in shell.user_ns


@pytest.mark.parametrize(
    "line, first, drawn", [("", "main", "tanh"), ("", "early", "sigmoid"), ("early", "early", "tanh")]
)
def test_which_diagram_is_drawn(shell, line, first, drawn):
    _, _, (picture,) = run(shell, f"%%para {line}\ndiagram {first} = tanh\ndiagram late = sigmoid")
    assert [name for name in ("tanh", "sigmoid") if name in picture] == [drawn]


@pytest.mark.parametrize("text", ["dim width = 4", "diagram block[l] = gcn[l] ; relu"])
def test_a_cell_may_have_nothing_to_draw(shell, text):
    result, _, pictures = run(shell, f"%%para\n{text}")
    assert result.success and pictures == []


def test_imports_are_relative_to_the_working_directory(shell):
    Path("parts.para").write_text("diagram part = relu")
    run(shell, '%%para\nimport "parts.para"\ndiagram net = part ; tanh')
    assert shell.user_ns["net"] == para.std.relu >> para.std.tanh


@pytest.mark.parametrize(
    "cell, message",
    [
        ("%%para\ndiagram good = relu\ndiagram bad = rellu", "<cell>:3:15: error:"),
        ("%%para god\ndiagram good = relu", "this cell defines no diagram `god`"),
    ],
)
def test_a_faulty_cell_fails_without_a_traceback(shell, cell, message):
    result, printed, _ = run(shell, cell)
    assert not result.success
    assert message in printed and "Traceback" not in printed
    assert "good" not in shell.user_ns
