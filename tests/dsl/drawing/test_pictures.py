"""What the pictures of real diagrams show, read off their geometry."""

from pathlib import Path

import gallery
import pytest
from picture_checks import crossings, faults, holds
from random_diagrams import random_program

from paralang.dsl.drawing import picture
from paralang.dsl.program import CheckedProgram

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").rglob("*.para"))


def draw(diagram, definitions="", type_="", **options):
    return picture(
        CheckedProgram.loads(f"{definitions}\ndiagram main {type_} = {diagram}").diagram("main").box(), **options
    )


def shapes(drawn, form, ink=None):
    return sorted((s for s in drawn.shapes if s.form == form and ink in (None, s.ink)), key=lambda s: s.rect.left)


def words(drawn):
    return [line for shape in drawn.shapes for line in shape.lines]


def named(drawn, line):
    (shape,) = (shape for shape in drawn.shapes if line in shape.lines)
    return shape.rect


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples(path):
    program = CheckedProgram.load(path)
    for name in program.diagram_names:
        box = program.diagram(name).box()
        for depth, reverse in ((0, False), (1, True), (2, False)):
            assert faults(picture(box, depth, reverse)) == []


@pytest.mark.parametrize("name", ["gcn", "gin", "link"])
def test_examples_in_training(name):
    morphism = CheckedProgram.load(gallery.ROOT / "examples" / f"{name}.para").diagram("main")
    assert faults(picture(morphism.box(True), 0, True, morphism.training_boxes())) == []


@pytest.mark.parametrize("seed", range(40))
def test_random_diagrams(seed):
    box = CheckedProgram.loads(random_program(seed, depth=3, noisy=True)).diagram("main").box()
    assert faults(picture(box, reverse=seed % 2 == 1)) == []
    assert faults(picture(box, depth=1, reverse=seed % 2 == 0)) == []


def test_a_chain_is_straight_with_parameters_above_and_the_context_below():
    drawn = draw("gcn[16] as a ; relu ; gat[4, 2] ; gcn[7] as b ; linear[2]", type_=": [n, 5] -> [n, 2]")
    assert crossings(drawn) == 0
    assert {y for wire in drawn.wires if wire.ink == "data" for _, y in wire.points} == {0}
    assert [box.lines[0] for box in shapes(drawn, "box")] == ["gcn[16]", "relu", "gat[4, 2]", "gcn[7]", "linear[2]"]
    assert {"n × 5", "n × 16", "n × 8", "n × 2", "a.W", "5 × 16"} <= set(words(drawn))
    for wire in drawn.wires:
        if wire.ink == "parameter":
            (x0, y0), (x1, y1) = wire.points
            assert x0 == x1 and y0 < y1 < 0
    assert named(drawn, "A").top > 0
    assert len(shapes(drawn, "dot", "context")) == 2


def test_boundary_wires_are_in_order_and_a_swap_only_crosses():
    drawn = draw("swap | id", type_=": ([n, 1], [n, 2], [n, 3]) -> ([n, 2], [n, 1], [n, 3])")
    assert (crossings(drawn), shapes(drawn, "box"), shapes(drawn, "dot")) == (1, [], [])
    starts, ends = ([named(drawn, f"{side}{i}").centre[1] for i in "₁₂₃"] for side in "XY")
    assert starts == sorted(starts) and ends == sorted(ends)
    entering = [wire.points for wire in drawn.wires if wire.points[0][0] == 0]
    joined = {(starts.index(points[0][1]), ends.index(points[-1][1])) for points in entering}
    assert joined == {(0, 1), (1, 0), (2, 2)}


def test_branches_stack_and_wiring_is_dots():
    drawn = draw("copy ; tanh | sin ; add ; copy ; id | discard")
    assert named(drawn, "tanh").centre[0] == named(drawn, "sin").centre[0]
    assert named(drawn, "tanh").bottom < named(drawn, "sin").top
    assert [len(shapes(drawn, form)) for form in ("box", "dot", "operator")] == [2, 3, 1]
    assert crossings(drawn) == 0


@pytest.mark.parametrize(
    "diagram", ["(weight[4] as shared w) ^ 2", "(weight[4] as w ; weight[4] as v) with { v.W = w.W }"]
)
def test_sharing_is_a_dot(diagram):
    drawn = draw(diagram, type_=": [n, 4] -> [n, 4]")
    assert [text.lines for text in shapes(drawn, "text", "parameter")] == [("w.W", "4 × 4")]
    assert (len(shapes(drawn, "dot", "parameter")), shapes(drawn, "box", "parameter")) == (1, [])


def test_two_cells_stack_over_their_box():
    drawn = draw("weight[4] as w with nonnegative with low_rank[2]")
    assert named(drawn, "w.U").bottom < named(drawn, "low_rank[2]").top < named(drawn, "nonnegative").top < 0
    assert "w.W" not in words(drawn)


@pytest.mark.parametrize("diagram", ["(gcn[8] ; relu) ^ 64", "(gcn[8 + i] ; relu for i in 1..64)"])
def test_a_long_repetition_folds(diagram):
    drawn = draw(diagram)
    (stack,) = shapes(drawn, "stack")
    assert holds(stack.rect, named(drawn, "× 64")) and holds(stack.rect, named(drawn, "relu"))
    assert len(shapes(drawn, "box")) == 2
    assert ("gcn[…]" in words(drawn)) == ("for" in diagram)


def test_under_is_a_box_between_the_rail_and_its_readers():
    drawn = draw("gcn[4] under reverse(cites)", "context cites : [n, n]")
    assert 0 < named(drawn, "under reverse(cites)").top < named(drawn, "cites").top
    assert "A" not in words(drawn)


@pytest.mark.parametrize(
    ("diagram", "definitions"),
    [
        ("gcn[4] under masked(A)", "layer masked(M) {\n param m : [edges(A)] = ones\n return reweight(M, m)\n}"),
        ("masked", "layer masked(x) {\n param m : [edges(A)] = ones\n return gin[gcn[4] under reweight(A, m)](x)\n}"),
    ],
)
def test_a_parameter_comes_down_to_the_under_that_reads_it(diagram, definitions):
    drawn = draw(diagram, definitions, depth=2)
    (under,) = (shape.rect for shape in drawn.shapes if shape.lines and shape.lines[0].startswith("under"))
    (wire,) = (
        wire
        for wire in drawn.wires
        if wire.points[0][0] == named(drawn, "masked.m").centre[0] and wire.ink == "parameter"
    )
    assert wire.points[-1] == (under.centre[0], under.top)


def test_depth_opens_one_level_at_a_time():
    closed, opened, deeper = (draw("gcn[4]", depth=depth) for depth in range(3))
    assert "@" not in words(closed)
    assert holds(shapes(opened, "frame")[0].rect, named(opened, "sym_norm"))
    assert "reweight" not in words(opened) and "reweight" in words(deeper)


def test_the_lens_sends_nothing_back_to_the_context():
    drawn = draw("gcn[4] ; relu ; gcn[2]", reverse=True)
    counts = {
        (ink, backward): sum(wire.ink == ink and wire.backward == backward for wire in drawn.wires)
        for ink in ("data", "parameter", "context")
        for backward in (False, True)
    }
    assert list(counts.values()) == [4, 4, 4, 4, 2, 0]
    assert all(wire.points[0][0] > wire.points[-1][0] for wire in drawn.wires if wire.backward and wire.ink == "data")


@pytest.mark.parametrize("box", ["x as kept", "x under loops(A)", "x ^ 1"])
def test_a_wire_that_stands_as_a_box(box):
    drawn = draw("f", f"layer f(x) {{ return (({box}) ; tanh)() }}", depth=1)
    assert faults(drawn) == [] and "tanh" in words(drawn)
