"""The missing nodes that each conditional of a graph depends on."""

from typing import NamedTuple

import numpy as np

from compositelik._linalg import chunks
from compositelik._types import Indices, Mask


class Cells(NamedTuple):
    """Cells in the order of their rows, each with equally many hidden nodes.

    ``nodes`` has a column for each cell: its own node, then the hidden ones.
    """

    rows: Indices
    nodes: Indices


class Gaps:
    """The cells of a table (nodes by rows) that have a missing neighbour.

    Given the observed nodes of its row, a cell depends on the missing ones that a
    path of missing nodes joins to it. These are its hidden nodes.

    Attributes
    ----------
    observed, missing : list of Cells
        Those with at most ``most`` hidden nodes, by whether they are ``seen``.
    touched, lost : ndarray
        Masks of the cells with any hidden node, and with more than ``most``.
    """

    def __init__(self, adjacency: Mask, seen: Mask, most: int) -> None:
        links = adjacency.astype(np.float32)
        self.seen, self.touched = seen, links @ ~seen > 0
        self.lost = self.touched.copy()
        rows, own = np.nonzero(self.touched.T & (most > 0))
        found: dict[tuple[bool, int], list[Indices]] = {}
        for part in chunks(len(rows), len(seen)):
            row, node = rows[part], own[part]
            absent = ~seen.T[row]
            absent[np.arange(len(row)), node] = False
            hidden = adjacency[node] & absent
            while (more := (hidden @ links > 0) & absent & ~hidden).any():
                hidden |= more
            sizes, known = hidden.sum(1), seen[node, row]
            self.lost[node, row] = sizes > most
            for key in np.unique((2 * sizes + known)[sizes <= most]).tolist():
                chosen = 2 * sizes + known == key
                others = np.nonzero(hidden[chosen])[1].reshape(-1, key // 2).T
                block = np.vstack([row[chosen], node[chosen], others])
                found.setdefault((key % 2 == 1, key // 2), []).append(block)
        self.observed: list[Cells] = []
        self.missing: list[Cells] = []
        for (is_seen, _), blocks in found.items():
            block = np.hstack(blocks)
            cells = Cells(block[0], block[1:])
            (self.observed if is_seen else self.missing).append(cells)
