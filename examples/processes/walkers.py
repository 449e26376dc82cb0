"""The work that pool.py and dask_cluster.py send out. Each process imports the class by name."""

from pyvtable import Array, Job, Random, Struct, compiled, each, i32, i64, virtual


class Walker(Struct):
    luck: Random

    @virtual
    @compiled
    def wander(self, steps: i32) -> i64:
        """The square of how far a random walk ends from its start."""
        position = 0
        for _ in range(steps):
            position += 1 if self.luck.random() < 0.5 else -1
        return position * position


def make_jobs() -> list[Job[int]]:
    walkers = Array(Walker, (Walker(Random(seed)) for seed in range(4000)))
    return [Job(Walker.wander, each(walkers[start::4]), 1000) for start in range(4)]


def report(parts: list[Array[int]]) -> None:
    squares = [square for part in parts for square in part]
    print(f"mean square distance after 1000 steps: {sum(squares) / len(squares):.1f}")
