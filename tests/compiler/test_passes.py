"""Each pass alone, on a program that it should change and one that it should leave."""

import pytest

from paralang.compiler.dialect.axes import Entries, Fixed, Grouped, Near, Same
from paralang.compiler.dialect.primitives import DENSE_WHERE, Hash
from paralang.compiler.passes import order
from paralang.compiler.passes.group import group
from paralang.compiler.passes.guards import extract_guards
from paralang.compiler.passes.lift import lift
from paralang.compiler.passes.masks import masked_products, masks_from_activations
from paralang.compiler.passes.place import place
from paralang.compiler.passes.reassociate import reassociate
from paralang.compiler.passes.recipes import extract_operands
from paralang.compiler.passes.simplify import narrow_products, prepare, tidy
from paralang.compiler.passes.sparsify import sparsify
from paralang.compiler.passes.split import split_types
from paralang.ir.build import Adjacency, asked_rows, pointwise
from paralang.ir.computed import RANK, Rank
from paralang.ir.dataflow import Dataflow, Outlet, named_outputs
from paralang.ir.features import REDUCE, TRANSPOSE, broadcast
from paralang.ir.leaves import constant, constant_of, leaf, noise, role_of
from paralang.ir.network import Network
from paralang.ir.pointwise import MUL, POW
from paralang.ir.reverse import reverse
from paralang.ir.rows import DENSE, NONNEGATIVE, Check, gather, segment
from paralang.ir.schema import EdgeType, Schema, only
from paralang.ir.types import MEMBERSHIP, NODES, NodeType, Src, Type
from paralang.runtime.key import PlanKey

A = Adjacency.declared("A")
X = leaf("data", "x", Type(NODES, (64,)))


def weight(k, l):
    return leaf("param", f"W{k}x{l}", Type(None, (k, l)))


def after(step, *outputs, **choices):
    return step(Dataflow(named_outputs(outputs)), PlanKey(None, **choices))


def result(step, output, **choices):
    return after(step, output, **choices).outputs[Outlet("output", "0")]


def test_every_listed_pass_has_a_test_here():
    names = [name for name, value in vars(order).items() if value in (*order.BEFORE_REVERSE, *order.AFTER_REVERSE)]
    assert len(names) == len(order.BEFORE_REVERSE) + len(order.AFTER_REVERSE)
    assert [name for name in names if not any(test.startswith(f"test_{name}_") for test in globals())] == []


def test_extract_guards_makes_a_check_an_output():
    checked = NONNEGATIVE(X, attrs=Check("mass"))
    assert after(extract_guards, checked).outputs == {Outlet("output", "0"): X, Outlet("guard", "0", "mass"): X}
    assert after(extract_guards, checked, fixed_inputs=True).outputs == {Outlet("output", "0"): X}


def test_split_types_moves_only_inwards_and_leaves_what_all_types_need():
    paper, author = NodeType("paper"), NodeType("author")
    network = Network((), (), schema=Schema(("paper", "author"), (EdgeType("author", "writes", "paper"),)))

    def products(output):
        return {node.rows for node in split_types(Dataflow(named_outputs([output])), PlanKey(network)).nodes(DENSE)}

    y = A.times(DENSE(X, weight(64, 8)))
    assert (products(only(paper, y)), products(only(author, y)), products(y)) == ({author}, {paper}, {NODES})


def test_extract_operands_makes_what_a_rank_reads_an_earlier_output():
    score = pointwise("tanh", leaf("data", "s", Type(NODES)))
    program = after(extract_operands, RANK(score, attrs=Rank(MEMBERSHIP)))
    (first, operand), (_, ranks) = program.outputs.items()
    assert (first.role, operand, role_of(ranks)) == ("operand", score, "operand")
    assert result(extract_operands, score) is score


def test_prepare_hashes_noise_and_gathers_before_it_repeats():
    assert result(prepare, noise("coin", X.type)).attrs == Hash("coin", Same(NODES, NODES), None, X.type)
    narrow = leaf("data", "s", Type(NODES, (1,)))
    assert result(prepare, gather(A.src, broadcast(narrow, (64,)))) is broadcast(gather(A.src, narrow), (64,))
    unweighted = A.reweight(constant(1)).loops()
    assert result(prepare, unweighted.weights) is constant(1, Type(unweighted.axis))


@pytest.mark.parametrize("written", [lambda W: DENSE(A.times(X), W), lambda W: A.times(DENSE(X, W))])
def test_reassociate_sums_over_edges_at_the_narrower_width(written):
    assert result(reassociate, written(weight(64, 8))) is A.times(DENSE(X, weight(64, 8)))
    assert result(reassociate, written(weight(64, 256))) is DENSE(A.times(X), weight(64, 256))


def test_reassociate_leaves_a_maximum():
    largest = DENSE(segment("max", A.dst, gather(A.src, X)), weight(64, 8))
    assert result(reassociate, largest) is largest


def test_reassociate_keeps_a_difference_that_may_be_exact():
    def product_rows(x, combine=lambda a, b: pointwise("sub", a, b), **choices):
        product = DENSE(combine(gather(A.src, x), gather(A.dst, x)), weight(64, 8))
        return {node.rows for node in after(reassociate, product, **choices).nodes(DENSE)}

    assert product_rows(X) == product_rows(pointwise("maximum", X, 0), well_spread=("x",)) == {A.axis}
    assert product_rows(X, lambda a, b: pointwise("add", a, pointwise("mul", b, -1))) == {A.axis}
    assert product_rows(X, lambda a, b: pointwise("add", a, b)) == {NODES}
    assert product_rows(pointwise("tanh", X)) == product_rows(X, well_spread=("x",)) == {NODES}


def test_sparsify_follows_what_keeps_zeros():
    def data_rows(function):
        program = after(sparsify, DENSE(pointwise(function, X), weight(64, 8)), sparse=("x",))
        return [node.rows for node in program.order if role_of(node) == "data"]

    assert (data_rows("tanh"), data_rows("exp")) == ([Entries("x", 64)], [NODES])


def test_keep_epsilons_raises_only_a_term_that_would_be_zero():
    def number(function, value):
        return constant_of(result(order.keep_epsilons, pointwise(function, X, value)).args[1])

    assert [number("add", 1e-50), number("add", 1e-30), number("mul", 1e-50)] == [2.0**-126, 1e-30, 1e-50]


def test_narrow_products_makes_one_column_a_dot_product():
    assert result(narrow_products, DENSE(X, weight(64, 1))).op is REDUCE
    assert result(narrow_products, DENSE(X, weight(64, 2))).op is DENSE


def test_place_computes_each_layer_one_level_further_out():
    two_hops = asked_rows(A.times(pointwise("tanh", A.times(pointwise("exp", X)))))
    program = after(place, two_hops, levels=3)
    rows = [(node.op.name, node.rows) for node in program.order if node.op.name in ("exp", "tanh", "segment")]
    assert rows == [("exp", Near(2)), ("segment", Near(1)), ("tanh", Near(1)), ("segment", Near(0))]


def test_place_keeps_degrees_on_the_whole_graph():
    degree = segment("sum", A.dst, A.weights)
    assert degree in after(place, asked_rows(pointwise("mul", X, degree)), levels=1).order


def test_tidy_drops_detach_and_multiplies_out_small_powers():
    assert result(tidy, pointwise("pow", pointwise("detach", X), 2)) is MUL(X, X)
    assert result(tidy, pointwise("div", X, 4)) is pointwise("mul", X, 0.25)
    assert result(tidy, pointwise("div", X, 41)).op.name == "div"
    assert result(tidy, pointwise("pow", X, 1.3)).op is POW


def test_masks_from_activations_spares_the_value_before_relu():
    before = DENSE(X, weight(64, 8))
    active, g = pointwise("where", pointwise("less", 0, before), before, 0), leaf("cotangent", "0", before.type)
    program = after(masks_from_activations, active, reverse([(active, g)], [before])[before])
    assert program.outputs[Outlet("output", "1")] is pointwise("where", pointwise("less", 0, active), g, 0)


def test_masked_products_tells_a_product_which_numbers_are_read():
    active = pointwise("maximum", X, 0)
    product = DENSE(leaf("cotangent", "0", X.type), weight(64, 64))
    masked = pointwise("where", pointwise("less", 0, active), product, 0)
    assert result(masked_products, masked).args[1] is DENSE_WHERE(*product.args, TRANSPOSE(weight(64, 64)), active)
    assert not after(masked_products, masked, product).nodes(DENSE_WHERE)


def test_group_sorts_a_segments_operand_by_its_target():
    summed = result(group, A.reverse().times(X))
    assert summed.args[0].rows == Grouped(A.src) and summed.attrs.by == Src(Grouped(A.src), NODES)
    assert result(group, summed) is summed


def test_lift_gives_rows_to_work_on_parameters():
    program = after(lift, DENSE(X, pointwise("tanh", weight(64, 8))))
    assert [node.type for node in program.order if node.op.name == "tanh"] == [Type(Fixed(512))]
