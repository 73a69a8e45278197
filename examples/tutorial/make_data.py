"""Writes the tutorial's synthetic tables: `python examples/tutorial/make_data.py`.

Each member of an imaginary sports centre has a sport. Friends mostly share it, and a member's own columns only hint
at it, so the graph tells a model more than the table does.
"""

import csv
import random
from pathlib import Path

MEMBERS, FRIENDS_MADE, SHARING, UNKNOWN = 600, 5, 0.8, 0.2
DISTRICTS = ["centre", "harbour", "hills"]
SPORTS = {  # mean age, mean visits a month, and the odds of each district
    "climbing": (33, 8, [2, 2, 3]),
    "rowing": (41, 9, [2, 3, 2]),
    "tennis": (42, 6, [3, 2, 2]),
}


def member(rng: random.Random, name: str, sport: str) -> list[object]:
    age, visits, odds = SPORTS[sport]
    return [
        name,
        max(18, round(rng.gauss(age, 9))) if rng.random() > 0.05 else "",
        max(0, round(rng.gauss(visits, 3))),
        rng.choices(DISTRICTS, odds)[0],
        sport if rng.random() > UNKNOWN else "",
    ]


def friendships(rng: random.Random, sports: dict[str, str]) -> list[tuple[str, str]]:
    pairs = set()
    for name, sport in sports.items():
        for _ in range(FRIENDS_MADE):
            shares = rng.random() < SHARING
            friend = rng.choice([other for other in sports if other != name and (sports[other] == sport) == shares])
            pairs.add((min(name, friend), max(name, friend)))
    return sorted(pairs)


def write(folder: Path) -> None:
    rng = random.Random(0)
    sports = {f"m{number:03}": rng.choice(list(SPORTS)) for number in range(1, MEMBERS + 1)}
    tables = {
        "members.csv": [["id", "age", "visits", "district", "sport"], *(member(rng, *each) for each in sports.items())],
        "friends.csv": [("from", "to"), *friendships(rng, sports)],
    }
    for name, rows in tables.items():
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    write(Path(__file__).parent)
