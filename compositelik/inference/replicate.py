"""Seeded repetitions whose numbers do not depend on the number of workers."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from compositelik._types import Seed

T = TypeVar("T")
BATCH = 25


class _Shared:
    """A task with its data. joblib sends a large argument to each Dask worker once,
    but a function with every batch."""

    def __init__(self, task: Callable[[np.random.Generator, int], Any]) -> None:
        self.task = task

    def __sizeof__(self) -> int:
        return 2**20

    def run(self, seed: int, size: int) -> Any:
        return self.task(np.random.default_rng(seed), size)


def replicate_batches(
    task: Callable[[np.random.Generator, int], T],
    repetitions: int,
    batch: int,
    rng: Seed,
    n_jobs: int | None,
    label: str,
) -> list[T]:
    """Run ``task(rng, size)`` in batches; a progress bar appears on long runs."""
    # Imported here because most fits never need them, and they are slow to load.
    from joblib import Parallel, delayed
    from tqdm import tqdm

    sizes = np.diff([*range(0, repetitions, batch), repetitions]).tolist()
    seeds = np.random.default_rng(rng).integers(2**63, size=len(sizes))
    shared = _Shared(task)
    batches = Parallel(n_jobs=n_jobs, return_as="generator")(
        delayed(_Shared.run)(shared, seed, size)
        for seed, size in zip(seeds, sizes, strict=True)
    )
    results = []
    with tqdm(total=repetitions, desc=label, delay=3, leave=False) as bar:
        for result, size in zip(batches, sizes, strict=True):
            results.append(result)
            bar.update(size)
    return results


def _one_by_one(
    task: Callable[[np.random.Generator], T], rng: np.random.Generator, size: int
) -> list[T]:
    return [task(rng) for _ in range(size)]


def replicate(
    task: Callable[[np.random.Generator], T],
    repetitions: int,
    rng: Seed,
    n_jobs: int | None,
    label: str,
) -> list[T]:
    """Run ``task(rng)`` repeatedly."""
    batch = partial(_one_by_one, task)
    batches = replicate_batches(batch, repetitions, BATCH, rng, n_jobs, label)
    return [result for each in batches for result in each]
