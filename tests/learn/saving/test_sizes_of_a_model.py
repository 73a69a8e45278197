import numpy as np
import pytest

import paralang as para
from paralang.cli.common import open_model


def test_a_two_cell_on_looped_and_plain_edges_is_merged():
    text = """
    layer gated(x) {
      param plain : [edges(A)] = normal[1]
      param looped : [edges(loops(A))] = normal[1]
      return reweight(A, plain) @ x + reweight(loops(A), looped) @ x
    }
    diagram main = embedding[3] ; gated with { looped = 2 * looped } ; linear[2]
    """
    trained = para.train(para.loads(text), para.read_data("karate"), epochs=0)
    np.testing.assert_equal(trained.merged()["gated.looped"], 2 * trained.params["gated.looped"])


def test_assertions_meet_the_sizes_of_the_data_and_are_saved(tmp_path):
    text = "dim classes\ndim steps = 1\ndiagram main = linear[classes] ; appnp[steps]\nassert hops(main) <= 2\n"
    data = para.read_data("karate")
    with pytest.raises(ValueError, match="classes > 9"):
        para.train(para.loads(text + "assert classes > 9"), data, epochs=0)
    para.train(para.loads(text), data, epochs=0).save(path := tmp_path / "model.npz")
    assert open_model(path, ["steps=2"]).diagram.bound["steps"] == 2
    with pytest.raises(para.ParaError, match="this is 3"):
        open_model(path, ["steps=3"])
