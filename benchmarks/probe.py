"""Train examples/dgi.para on Cora with no labels, and measure its embeddings with a linear probe.

The probe is a logistic regression on the 140 training nodes. Its regularisation is chosen on the validation nodes.
The exit status is 1 if the mean test accuracy is below 81%; the published one is 82.3%.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

import paralang as para

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "dgi.para"
STRENGTHS = (0.01, 0.1, 1, 10, 100)
REQUIRED = 81.0


def probed(data: para.Data, seed: int) -> tuple[float, float]:
    """The accuracy on the validation nodes and on the test nodes, in percent."""
    trained = para.train(para.load(EXAMPLE), para.Data(data.graph, data.x), seed=seed)
    z, y = trained.predict(data, at="dgi.encoder"), data.y
    probes = [LogisticRegression(C=strength, max_iter=1000).fit(z[data.train], y[data.train]) for strength in STRENGTHS]
    best = max(probes, key=lambda probe: probe.score(z[data.val], y[data.val]))
    return 100 * best.score(z[data.val], y[data.val]), 100 * best.score(z[data.test], y[data.test])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with cora.npz")
    parser.add_argument("--runs", type=int, default=5, help="seeds (default: 5)")
    options = parser.parse_args()
    data, tests = para.read_data(options.data / "cora.npz"), []
    for seed in range(options.runs):
        val, test = probed(data, seed)
        tests.append(test)
        print(f"seed {seed}: validation {val:.1f}, test {test:.1f}", flush=True)
    print(f"test accuracy {np.mean(tests):.1f} ± {np.std(tests):.1f}")
    return int(np.mean(tests) < REQUIRED)


if __name__ == "__main__":
    sys.exit(main())
