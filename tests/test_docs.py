"""Runs the examples of the manual: `para` blocks are checked, `python` blocks run, and so do `$ para` lines."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import paralang as para
from paralang.cli import application

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(block):
    """Each `$ para` line, with the lines shown under it."""
    for entry in re.split(r"^\$ ", block.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
        command, _, shown = entry.partition("\n")
        if command.startswith("para "):
            yield command, shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    if DATA.is_dir():
        (tmp_path / "data").symlink_to(DATA)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {}
    for language, text in blocks(page):
        if "data/" in text and language in ("python", "console") and not DATA.is_dir():
            pytest.skip("the public data sets are not beside this checkout")
        if named := re.match(r"# (\S+\.para)\n", text):
            Path(named[1]).write_text(text, encoding="utf-8")
        if language == "para":
            para.load(named[1]) if named else para.loads(text)
        elif language == "python":
            for peer in re.findall(r"^(?:import|from) (torch\w*)", text, re.MULTILINE):
                pytest.importorskip(peer)
            exec(compile(text, page.name, "exec"), names)
        elif language == "console":
            for command, shown in commands(text):
                result = CliRunner().invoke(application(), shlex.split(command, comments=True)[1:])
                assert result.exit_code == int("error:" in shown), f"{command}\n{result.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
