"""A solver for heights: some must be apart, some should be level, and the others draw together."""

from collections import defaultdict, deque

_SWEEPS = 40


class Heights:
    """Unknown heights, known by their numbers. They are whole, so that what is level is exactly so."""

    def __init__(self) -> None:
        self._values: list[int] = []
        self._below: list[list[tuple[int, int]]] = []
        self._tied: list[list[int]] = []  # for each height, the one list that its whole group shares
        self._springs: list[tuple[int, int]] = []

    def new(self) -> int:
        self._tied.append([len(self._values)])
        self._values.append(0)
        self._below.append([])
        return len(self._values) - 1

    def separate(self, upper: int, lower: int, gap: int) -> bool:
        """Keeps `lower` at least `gap` under `upper`. If that cannot be, changes nothing and says so."""
        old: dict[int, int] = {}
        pushes = deque([(lower, self._values[upper] + gap)])
        while pushes:
            pushed, least = pushes.popleft()
            if self._values[pushed] >= least:
                continue
            if pushed == upper:
                for height, value in old.items():
                    self._values[height] = value
                return False
            old.setdefault(pushed, self._values[pushed])
            self._values[pushed] = least
            pushes.extend((other, least + distance) for other, distance in self._below[pushed])
        self._below[upper].append((lower, gap))
        return True

    def tie(self, a: int, b: int, offset: int = 0) -> None:
        """Keeps `b` exactly `offset` under `a` if that can be, and otherwise near it."""
        if self._values[a] + offset > self._values[b]:  # only the second step can then move anything
            a, b, offset = b, a, -offset
        self.separate(a, b, offset)
        if not self.separate(b, a, -offset):
            self._below[a].pop()
            self.attract(a, b)
        elif self._tied[a] is not self._tied[b]:
            few, many = sorted((self._tied[a], self._tied[b]), key=len)
            many += few
            for height in few:
                self._tied[height] = many

    def attract(self, a: int, b: int) -> None:
        self._springs.append((a, b))

    def distance(self, upper: int, lower: int) -> int:
        """As things stand."""
        return self._values[lower] - self._values[upper]

    def solve(self) -> list[int]:
        """Moves each group of tied heights in turn to where its springs balance, as far as there is room."""
        values, group = self._values, [members[0] for members in self._tied]
        springs, floors, ceilings = defaultdict(list), defaultdict(list), defaultdict(list)
        for height, below in enumerate(self._below):
            for lower, gap in below:
                if group[lower] != group[height]:
                    floors[group[height]].append((height, lower, gap))
                    ceilings[group[lower]].append((height, lower, gap))
        for a, b in self._springs:
            if group[a] != group[b]:
                springs[group[a]].append((a, b))
                springs[group[b]].append((b, a))
        for _ in range(_SWEEPS):
            for name, pulls in springs.items():
                shift = round(sum(values[other] - values[own] for own, other in pulls) / len(pulls))
                limits = floors[name] if shift > 0 else ceilings[name]
                room = min([abs(shift), *(values[lower] - values[upper] - gap for upper, lower, gap in limits)])
                for height in self._tied[name] if room else ():
                    values[height] += room if shift > 0 else -room
        return values
