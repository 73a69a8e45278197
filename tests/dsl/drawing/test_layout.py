"""The layout, on random sketches that are more tangled than real diagrams."""

import random
from dataclasses import replace

import pytest
from picture_checks import crossings, faults

from paralang.dsl.drawing.geometry import Picture, Rect, Shape
from paralang.dsl.drawing.layout import lay_out
from paralang.dsl.drawing.sketch import Circuit, Part, Rail, Strand, Term


class RandomSketch:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rails = [Rail("A", "n × n"), Rail("bond", "edges(A) × 4")]
        self.terms = []

    def word(self):
        return "".join(self.random.choices("abcW图σ", k=self.random.randint(1, 9)))

    def some(self, make, counts):
        return [make() for _ in range(self.random.choice(counts))]

    def strand(self):
        return Strand(self.random.choice(["", "n × 4", "n × features"]))

    def term(self):
        kind = self.random.choices(["new", "old", "computed"], [5, 2 * bool(self.terms), 2])[0]
        if kind == "old":
            return self.random.choice(self.terms)
        reads = tuple(self.some(self.term, [0, 1, 1, 2])) if kind == "computed" else None
        self.terms.append(Term((self.word(),), reads, "4 × 4"))
        return self.terms[-1]

    def circuit(self, width, depth, rails):
        inputs = [self.strand() for _ in range(width)]
        strands, parts = list(inputs), []

        def taken(counts):
            return self.some(lambda: self.random.choice(strands[-4:]), counts if strands else [0])

        for kind in self.random.choices(["box", "operator", "frame", "under", "bend"], [8, 2, depth, 1, 1], k=5):
            if kind == "operator" and strands:
                part = Part("operator", ("+",), taken([2]), [self.strand()])
            elif kind == "frame":
                part = Part("frame", (self.word(),), taken([0, 1, 1, 2]))
                part.inside = self.circuit(len(part.inputs), depth - 1, rails)
                part.outputs = [self.strand() for _ in part.inside.outputs]
            elif kind == "under":
                part = Part("under", (self.word(),), taken([0, 0, 1]), [], self.some(self.term, [0, 1]), rails[-1:])
                part.feeds = Rail()
                parts.append(part)
                rails = [*rails, part.feeds]
                part = Part("box", (self.word(),), taken([1]), [self.strand()], rails=[part.feeds])
            elif kind == "bend":
                part = Part("bend", outputs=[self.strand()], terms=[self.term()])
            else:
                part = Part("box", (self.word(),), taken([0, 1, 1, 1, 2, 3]), self.some(self.strand, [0, 1, 1, 1, 2]))
                part.terms = self.some(self.term, [0, 0, 1, 2])
                part.rails = self.random.sample(rails, self.random.choice([0, 0, 1, 2]))
            parts.append(part)
            strands += part.outputs
        return Circuit(inputs, parts, taken([1, 1, 2]))

    def picture(self, lens):
        circuit = self.circuit(self.random.randint(0, 2), 2, self.rails)
        return lay_out(circuit, self.rails, (["X"] * len(circuit.inputs), ["Y"] * len(circuit.outputs)), lens)


@pytest.mark.parametrize("lens", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_nothing_collides(seed, lens):
    assert faults(RandomSketch(seed).picture(lens)) == []


def test_the_checks_see_what_is_wrong():
    box = Shape("box", "data", Rect(0, 0, 40, 40), ("a label that is too long",))
    picture = Picture(shapes=[box, replace(box, rect=box.rect.moved(30, 30), lines=())])
    picture.connect("data", [(-20, 10), (60, 10)])
    picture.connect("parameter", [(-10, 0), (-10, 20)])
    found = " ".join(faults(picture))
    assert all(words in found for words in ("overlaps", "the label leaves", "goes through", "a wire stops"))
    assert crossings(picture) == 1
