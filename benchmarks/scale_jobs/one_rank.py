"""One rank that times its exchanges, started by scale.py: `python one_rank.py MODEL.para GRAPH.npz EPOCHS`."""

import json
import math
import statistics
import sys
import time

import numpy as np
from mpi4py import MPI

import paralang as para


class Timed(MPI.Intracomm):
    """A communicator that notes the size and the time of each sum."""

    calls: list[tuple[int, float]] = []

    def Allreduce(self, sent: object, received: np.ndarray) -> None:
        started = time.perf_counter()
        super().Allreduce(sent, received)
        self.calls.append((received.nbytes, time.perf_counter() - started))


def exchange_seconds(size: int) -> float:
    """With both ranks ready for it."""
    array, times = np.zeros(size // 4, np.float32), []
    for _ in range(1000):
        MPI.COMM_WORLD.Barrier()
        started = time.perf_counter()
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, array)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


if __name__ == "__main__":
    para.set_threads(1)
    program, epochs = para.load(sys.argv[1]), int(sys.argv[3])
    trained = para.train(program, sys.argv[2], epochs=epochs, comm=Timed(MPI.COMM_WORLD))
    steps = math.ceil(len(trained.split["train"]) / program["main"].morphism.schedule.batch)
    found = {
        "step": statistics.median(record["seconds"] for record in trained.history) / steps,
        "exchanges": [(size, exchange_seconds(size)) for size in dict.fromkeys(size for size, _ in Timed.calls)],
        "waited": sum(seconds for _, seconds in Timed.calls) / (steps * epochs),
    }
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
