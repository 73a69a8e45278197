"""The pictures of docs/pictures.md, drawn by the page's own commands. Run this file to redraw them."""

import contextlib
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from typer.testing import CliRunner

from paralang.cli import application

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "pictures.md").read_text(encoding="utf-8")
KEPT = ROOT / "docs" / "pictures"
COMMANDS = {line.split()[-1]: shlex.split(line) for line in re.findall(r"^\$ para (render .*)$", PAGE, re.MULTILINE)}
PROGRAMS = {name: text for text, name in re.findall(r"```para\n(# (\w+\.para)\n.*?)```", PAGE, re.DOTALL)}


def draw(name):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        for file, text in PROGRAMS.items():
            Path(file).write_text(text, encoding="utf-8")
        result = CliRunner().invoke(application(["render"]), COMMANDS[name], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return Path(name).read_bytes()


if __name__ == "__main__":
    for name in COMMANDS:
        (KEPT / name).write_bytes(draw(name))
