"""Seeded repetitions whose numbers do not depend on the number of workers."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from compositelik._types import Seed

T = TypeVar("T")
BATCH = 25


def _batch(
    task: Callable[[np.random.Generator], T], rng: np.random.Generator, size: int
) -> list[T]:
    return [task(rng) for _ in range(size)]


def replicate(
    task: Callable[[np.random.Generator], T],
    repetitions: int,
    rng: Seed,
    n_jobs: int | None = None,
    label: str = "Repetitions",
) -> list[T]:
    """Run ``task`` repeatedly; a progress bar appears once a run proves long."""
    # Imported here because most fits never need them, and they are slow to load.
    from joblib import Parallel, delayed
    from tqdm import tqdm

    sizes = np.diff([*range(0, repetitions, BATCH), repetitions])
    seeds = np.random.default_rng(rng).integers(2**63, size=len(sizes))
    batches = Parallel(n_jobs=n_jobs, return_as="generator")(
        delayed(_batch)(task, np.random.default_rng(seed), size)
        for seed, size in zip(seeds, sizes, strict=True)
    )
    results: list[T] = []
    with tqdm(total=repetitions, desc=label, delay=3, leave=False) as bar:
        for batch in batches:
            results += batch
            bar.update(len(batch))
    return results
