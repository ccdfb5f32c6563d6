"""Blocks of nearby sites, and the pairs of blocks that are adjacent."""

from dataclasses import replace

import numpy as np

from compositelik._types import Indices
from compositelik.structures.sites import TIE, Sites


def _split(sites: Sites, rows: Indices, size: int) -> list[Indices]:
    """Halve the sites along their longest side, as a k-d tree does."""
    if len(rows) <= size:
        return [rows]
    points = sites.points[:, rows]
    axis = np.argmax(np.ptp(points, axis=1) * (1 - TIE * np.arange(len(points))))
    halves = np.array_split(rows[np.argsort(points[axis], kind="stable")], 2)
    return [block for half in halves for block in _split(sites, half, size)]


def adjacent_blocks(sites: Sites, size: int, neighbors: int) -> list[Indices]:
    """The sites of each pair of adjacent blocks, in rows of equal length.

    A block with no neighbour stands alone.
    """
    fields = np.split(np.arange(len(sites)), np.cumsum(np.bincount(sites.field))[:-1])
    blocks = [block for rows in fields for block in _split(sites, rows, size)]
    centres = replace(
        sites,
        points=np.array([sites.points[:, block].mean(1) for block in blocks]).T,
        field=sites.field[[block[0] for block in blocks]],
    )
    joined, paired = [], set()
    if len(blocks) > len(fields):
        first, second = centres.pairs(neighbors, None)
        joined = [
            np.append(blocks[a], blocks[b]) for a, b in zip(first, second, strict=True)
        ]
        paired = {*first, *second}
    joined += [block for i, block in enumerate(blocks) if i not in paired]
    lengths = sorted({len(each) for each in joined})
    return [np.array([each for each in joined if len(each) == m]) for m in lengths]
