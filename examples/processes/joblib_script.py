"""joblib sends a script's own classes to its workers, which compile each of them once."""

from typing import Any

from joblib import Parallel, delayed  # type: ignore[import-untyped]

from pyvtable import Array, Job, Random, Struct, compiled, each, i32, virtual

THROWS = 10_000


class Thrower(Struct):
    luck: Random
    hits: i32 = 0

    @virtual
    @compiled
    def throw(self) -> None:
        for _ in range(THROWS):
            self.hits += self.luck.random() ** 2 + self.luck.random() ** 2 < 1


def play(team: Array[Thrower]) -> Array[Thrower]:
    Job(Thrower.throw, each(team)).run()
    return team


if __name__ == "__main__":
    throwers = Array(Thrower, (Thrower(Random(seed)) for seed in range(400)))
    teams: Any = Parallel(n_jobs=2)(delayed(play)(throwers[start::4]) for start in range(4))
    hits = sum(thrower.hits for team in teams for thrower in team)
    print(f"pi is about {4 * hits / (len(throwers) * THROWS):.2f}")
