"""Measure training beyond one batch, one memory and one process. Leave the machine idle.

sampling       an epoch on the large graph, against DGL's neighbour sampling in its fastest form
products       prepare, train and predict on a graph of the size of ogbn-products, with peak private memory
recommender    train embeddings on 20 million pairs, and give a million users a top 10, with peak private memory
communication  what two ranks on this machine spend on exchanges in a step
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path

import graphs
import numpy as np

HERE = Path(__file__).resolve().parent
PARA = [sys.executable, "-m", "paralang"]
MODEL = HERE.parent / "examples" / "sage_sampled.para"  # scale_jobs/with_dgl.py builds the same
EPOCHS = 4
REQUIRED_RATIO, MOST_MEGABYTES = 2, 2000
NODES, EDGES, FEATURES, CLASSES = 2_400_000, 120_000_000, 100, 47
TRAINING_SHARE, VALIDATION_SHARE = 0.08, 0.016  # as in ogbn-products; all other nodes are tested on
PIECES = 60
USERS, ITEMS, PAIRS, TASTES, RECOMMENDER_MEGABYTES = 1_000_000, 200_000, 20_000_000, 100, 4000
RECOMMENDER = """
context pairs : [n, n]
diagram main = embedding[32] ; lightgcn[1] ; dot_decoder under pairs
train main {
  loss = bpr
  optimizer = adam[rate = 0.02]
  batch = 8192
  fanout = 5
}
"""
DGL_FORMS = {
    "DGL, int32, no loader": {},
    "DGL, int64, no loader": {},
    "DGL, loader": {},
    "DGL, loader with a worker": {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) - 1))},  # it needs a core
}
NETWORKS = {"Ethernet": (50e-6, 10e9 / 8), "InfiniBand": (2e-6, 100e9 / 8)}  # assumed latency and bandwidth


def sampling(folder: Path, options: argparse.Namespace) -> bool:
    graphs.prepare("large", folder, folder)
    inherited = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    dgl = [options.dgl_python, HERE / "scale_jobs" / "with_dgl.py", folder / "large.npz", EPOCHS]
    theirs = {}
    for form, threads in DGL_FORMS.items():
        try:
            theirs[form] = _last_line(
                [*dgl, form], inherited | {"DGLBACKEND": "pytorch", "PYTHONPATH": str(HERE)} | threads
            )
        except SystemExit as failure:
            print(f"{form:28} did not finish {failure}")
    ours = _last_line([*PARA, "train", MODEL, folder / "large.npz", "--epochs", EPOCHS, "--json"], inherited)
    for name, (seconds, loss) in {**theirs, "paralang": (ours["epoch_seconds"], ours["each_run"][0]["loss"])}.items():
        print(f"{name:28} {1e3 * seconds:8.0f} ms an epoch   last loss {loss:.3f}")
    ratio = min(seconds for seconds, _ in theirs.values()) / ours["epoch_seconds"]
    print(f"{ratio:.1f} times the fastest form of DGL; {REQUIRED_RATIO} is required")
    return ratio >= REQUIRED_RATIO


def products(folder: Path, options: argparse.Namespace) -> bool:
    raw, prepared, model, table = (folder / name for name in ("products.npz", "prepared", "model", "predictions.csv"))
    _write_products(raw, round(NODES * options.size), round(EDGES * options.size))
    peaks = []
    for command in (
        ["prepare", raw, "-o", prepared],
        ["train", MODEL, prepared, "--epochs", 1, "--json", "-o", model],
        ["predict", model, prepared, "-o", table],
    ):
        peaks.append(_reported(command))
    with table.open("rb") as file:
        print(f"{sum(1 for _ in file) - 1:,} nodes predicted")
    return max(peaks) < MOST_MEGABYTES


def recommender(folder: Path, options: argparse.Namespace) -> bool:
    pairs, program, model, table = (folder / name for name in ("pairs.csv", "model.para", "model", "top.csv"))
    users = _write_pairs(pairs, *(round(count * options.size) for count in (USERS, ITEMS, PAIRS)))
    program.write_text(RECOMMENDER)
    peaks = []
    for command in (
        ["prepare", "--edges", pairs, "--bipartite", "-o", folder / "prepared"],
        ["train", program, folder / "prepared", "--epochs", 1, "--json", "-o", model],
        ["predict", model, folder / "prepared", "--top", 10, "-o", table],
    ):
        peaks.append(_reported(command))
    with table.open("rb") as file:
        rows = sum(1 for _ in file) - 1
    print(f"{rows:,} recommendations for {users:,} users")
    return rows == 10 * users and max(peaks) < RECOMMENDER_MEGABYTES


def communication(folder: Path, options: argparse.Namespace) -> bool:
    graphs.prepare("large", folder, folder)
    mpiexec = Path(sys.executable).with_name("mpiexec")
    rank = [sys.executable, "-m", "mpi4py", HERE / "scale_jobs" / "one_rank.py", MODEL, folder / "large.npz", EPOCHS]
    alone, found = (_last_line([mpiexec, "-n", ranks, *rank], dict(os.environ)) for ranks in (1, 2))
    print(f"a step takes {1e3 * alone['step']:.2f} ms on one rank of one thread, and {1e3 * found['step']:.2f} on two")
    for size, seconds in found["exchanges"]:
        print(f"  an exchange of {size:,} bytes: {1e6 * seconds:.1f} µs")
    print(f"  in exchanges, waiting for the other rank included: {1e6 * found['waited']:.0f} µs a step")
    for network, (latency, bytes_per_second) in NETWORKS.items():
        for machines in (16, 64):
            seconds = 3 * latency * np.log2(machines) + 2 * size / bytes_per_second
            efficiency = alone["step"] / (alone["step"] + seconds)
            print(f"estimate, {machines} on {network}: {1e3 * seconds:.2f} ms a step, {efficiency:.0%} efficient")
    return True


def _last_line(command: list[object], environment: dict[str, str]) -> dict:
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def _reported(command: list[object]) -> float:
    """Runs a command of `para`, prints what it took, and gives its megabytes."""
    seconds, megabytes, output = _watched([*PARA, *command])
    print(f"para {command[0]:8} {seconds:6.1f} s {megabytes:6.0f} MB of private memory", flush=True)
    if output:
        result = json.loads(output)
        print(f"  its epoch, validation included: {result['epoch_seconds']:.1f} s; test {result['test']}")
        print(f"  the baseline: {result['baseline']['test']}")
    return megabytes


def _watched(command: list[object]) -> tuple[float, float, str]:
    """The time, the peak of anonymous memory (which leaves out mapped files) in samples 10 ms apart, and the output."""
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.01)
        if process.returncode:
            sys.exit(process.returncode)
        return time.perf_counter() - started, peak * 1024 / 1e6, process.communicate()[0]


def _write_pairs(path: Path, users: int, items: int, count: int) -> int:
    """Four pairs in five join a user and an item of one taste, and low items get most. Gives the number of users."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("user,item\n")
        for part in np.array_split(np.arange(users), PIECES):
            user = part.repeat(count // users)
            taste = np.where(rng.random(len(user)) < 0.8, user % TASTES, rng.integers(TASTES, size=len(user)))
            item = (rng.random(len(user)) ** 2 * (items // TASTES)).astype(int) * TASTES + taste
            file.writelines(map("{},{}\n".format, user.tolist(), item.tolist()))
    return users


def _write_products(path: Path, nodes: int, edges: int) -> None:
    """Node `i` has the class `i % CLASSES`. Two edges in three stay in a class, and low numbers get most of them."""
    rng, y = np.random.default_rng(0), np.arange(nodes) % CLASSES
    centres, drawn = 0.2 * rng.normal(size=(CLASSES, FEATURES)).astype(np.float32), rng.random(nodes)

    def ends(count: int) -> np.ndarray:
        source = rng.integers(nodes, size=count)
        kind = np.where(rng.random(count) < 2 / 3, source % CLASSES, rng.integers(CLASSES, size=count))
        return np.stack([source, (rng.random(count) ** 2 * (nodes // CLASSES)).astype(int) * CLASSES + kind], axis=1)

    held_out = TRAINING_SHARE + VALIDATION_SHARE
    masks = {"train_mask": drawn < TRAINING_SHARE, "test_mask": drawn >= held_out}
    np.savez(path, y=y, **masks, val_mask=~(masks["train_mask"] | masks["test_mask"]))
    rows = (
        rng.standard_normal((len(part), FEATURES), np.float32) + centres[part] for part in np.array_split(y, PIECES)
    )
    _append(path, "x", "<f4", (nodes, FEATURES), False, rows)
    _append(path, "edge_index", "<i8", (2, edges // PIECES * PIECES), True, map(ends, [edges // PIECES] * PIECES))


def _append(path: Path, name: str, dtype: str, shape: tuple, by_column: bool, parts: Iterable[np.ndarray]) -> None:
    with zipfile.ZipFile(path, "a") as archive, archive.open(f"{name}.npy", "w", force_zip64=True) as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": by_column, "shape": shape})
        for part in parts:
            file.write(part.tobytes())


def main() -> None:
    measures = {measure.__name__: measure for measure in (sampling, products, recommender, communication)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--dgl-python", default=sys.executable, help="a Python that has DGL")
    parser.add_argument(
        "--size", type=float, default=1, help="of the generated data, as a multiple; products needs 12 GB of disk"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not measures[options.measure](Path(folder), options))


if __name__ == "__main__":
    main()
