"""Writes a synthetic table of payments: `python examples/payments/make_data.py`.

People pay a few shops and friends all year. Now and then an ordinary account turns into a mule for a few days, and
collects from strangers. No amount gives that away, and nor does the account's whole history: only the burst does.
"""

import csv
import random
from datetime import datetime, timedelta
from pathlib import Path

ACCOUNTS, SHOPS, HONEST, MULES, VICTIMS = 150, 10, 1800, 30, 7
START, DAYS, BURST_DAYS = datetime(2024, 1, 1), 360, 3


def payments(rng: random.Random) -> list[tuple[float, int, int, str]]:
    people = range(SHOPS, ACCOUNTS)
    usual = {payer: rng.sample(range(SHOPS), 2) + rng.sample(people, 3) for payer in people}
    rows = [(rng.uniform(0, DAYS), payer, rng.choice(usual[payer]), "no") for payer in rng.choices(people, k=HONEST)]
    for turn, mule in enumerate(rng.sample(people, MULES)):
        first = (turn + rng.random()) * (DAYS - BURST_DAYS) / MULES
        rows += [(first + rng.uniform(0, BURST_DAYS), payer, mule, "yes") for payer in rng.sample(people, VICTIMS)]
    return sorted(row for row in rows if row[1] != row[2])


def write(folder: Path) -> None:
    rng = random.Random(0)
    with (folder / "payments.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["from", "to", "date", "amount", "fraud"])
        for day, payer, payee, fraud in payments(rng):
            date = f"{START + timedelta(day):%Y-%m-%d %H:%M}"
            writer.writerow([f"a{payer}", f"a{payee}", date, round(rng.lognormvariate(3.5, 0.7)), fraud])


if __name__ == "__main__":
    write(Path(__file__).parent)
