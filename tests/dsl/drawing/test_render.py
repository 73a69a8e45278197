import subprocess
import sys
from xml.etree import ElementTree

import gallery
import pytest
from typer.testing import CliRunner

import paralang as para
from paralang.cli import application

SVG, XLINK = "{http://www.w3.org/2000/svg}", "{http://www.w3.org/1999/xlink}"
GCN = gallery.ROOT / "examples" / "gcn.para"


def render(*arguments):
    return CliRunner().invoke(application(["render"]), ["render", *map(str, arguments)], catch_exceptions=False)


def texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def tooltips(svg):
    return [link.get(f"{XLINK}title") for link in ElementTree.fromstring(svg).iter(f"{SVG}a")]


@pytest.mark.parametrize("name", gallery.COMMANDS)
def test_gallery(name):
    """Text is placed by the machine's fonts, so only the words and the outlines are compared."""
    now, kept = gallery.draw(name), (gallery.KEPT / name).read_bytes()
    paths = [[path.get("d") for path in ElementTree.fromstring(svg).iter(f"{SVG}path")] for svg in (now, kept)]
    assert texts(now) == texts(kept)
    assert paths[0] == paths[1]


def test_the_gallery_holds_nothing_else():
    assert {path.name for path in gallery.KEPT.iterdir()} == set(gallery.COMMANDS)


@pytest.mark.parametrize(
    ("ending", "start"), [("svg", b"<?xml"), ("png", b"\x89PNG"), ("PDF", b"%PDF"), ("dot", b"digraph")]
)
def test_each_format_is_silent_and_repeats(tmp_path, ending, start):
    first, second = tmp_path / f"first.{ending}", tmp_path / f"second.{ending}"
    command = [sys.executable, "-c", "from paralang.cli import main; main()", "render", GCN, "--reverse", "-o", first]
    run = subprocess.run(command, capture_output=True, check=True)
    render(GCN, "--reverse", "-o", second)
    assert (run.stdout, run.stderr) == (b"", b"")
    assert first.read_bytes().startswith(start)
    assert first.read_bytes() == second.read_bytes()
    assert b"CreationDate" not in first.read_bytes()


def test_without_a_file_it_prints_what_a_notebook_shows():
    assert render(GCN).stdout == para.load(GCN)["main"]._repr_svg_()


def test_hovering_shows_the_line_and_the_count():
    shown = [" ".join(tip.split()) for tip in tooltips(render(GCN, "--set", "features=1433").stdout)]
    assert "line 14: ; dropout[drop] ; conv[hidden] as first ; relu 22,928 parameters" in shown


def test_training_shows_the_loss_and_each_optimiser():
    shown = texts(render(GCN, "--training").stdout)
    assert (shown.count("adam"), shown.count("cross_entropy"), shown.count("target")) == (2, 1, 1)


def test_any_name_and_any_comment_stay_text(tmp_path):
    line = r'diagram main = 图层 as σ ; 图层 as شبكة ; node as graph # <b>&amp; &lt "q" \N \\ \l {a|b} ]]> --> ' + "\\"
    definitions = "layer 图层(x) { return x }\nlayer node(x) { return x < 1 }\n"
    (file := tmp_path / "names.para").write_text(f"{definitions}{line}\n", encoding="utf-8")
    svg = render(file).stdout
    assert {"图层", "σ", "شبكة", "node", "graph"} <= set(texts(svg))
    assert any(line in tip for tip in tooltips(svg))
    assert "< 1" in texts(render(file, "--depth", 1).stdout)


def test_a_picture_wider_than_a_bitmap_can_be_is_scaled(tmp_path):
    (file := tmp_path / "long.para").write_text("diagram main = " + " ; ".join(["gcn[8]"] * 200))
    assert render(file, "-o", tmp_path / "long.png").exit_code == 0
    assert 20_000 < int.from_bytes((tmp_path / "long.png").read_bytes()[16:20]) < 32_768


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["-o", "picture.jpg"], 2, "must end in one of .svg"),
        (["--depth", "-1"], 2, "--depth"),
        (["--diagram", "mian"], 1, "mian"),
        (["-o", "no/such/folder.svg"], 1, "there is no folder"),
    ],
)
def test_wrong_use(tmp_path, monkeypatch, arguments, status, words):
    monkeypatch.chdir(tmp_path)
    result = render(GCN, *arguments)
    assert (result.exit_code, list(tmp_path.iterdir())) == (status, [])
    assert words in result.output
