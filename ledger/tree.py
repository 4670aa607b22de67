"""The ledger's Merkle tree. Nodes are kept from level 6 up; lower ones are quick to redo."""

from collections.abc import Sequence

from ..verify import merkle
from ..verify.errors import Refusal
from .caches import BLOCK, LOWEST_LEVEL
from .database import Database


class Tree:
    def __init__(self, db: Database) -> None:
        self.db = db
        self._known: dict[tuple[int, int], bytes] = {}

    def subtree(self, start: int, end: int) -> bytes:
        if (start, end) not in self._known:
            self._known[start, end] = self._compute(start, end)
        return self._known[start, end]

    def _compute(self, start: int, end: int) -> bytes:
        width = end - start
        if width == 1:  # Proofs ask for many neighbours, so the whole block is read.
            first = start - start % BLOCK
            leaves = merkle.leaf_hashes(map(bytes.fromhex, _ids(self.db, first, first + BLOCK)))
            self._known.update(((at, at + 1), leaf) for at, leaf in enumerate(leaves, first))
            if start - first >= len(leaves):
                raise Refusal("store-damaged", "an event is missing. Run: stepseal audit")
            return leaves[start - first]
        if width < BLOCK or width & (width - 1):
            middle = merkle.split(start, end)
            return merkle.node_hash(self.subtree(start, middle), self.subtree(middle, end))
        return _node(self.db, width.bit_length() - 1, start // width)


def grow(db: Database, size: int, ids: Sequence[str]) -> None:
    """Store the nodes that `ids` complete, when they follow `size` earlier leaves."""
    start = size - size % BLOCK
    store_blocks(db, start // BLOCK, block_hashes([*_ids(db, start, size), *ids]))


def _ids(db: Database, start: int, end: int) -> list[str]:
    sql = "SELECT id FROM events WHERE seq >= ? AND seq < ? ORDER BY seq"
    return [row[0] for row in db.rows(sql, start, end)]


def _node(db: Database, level: int, position: int) -> bytes:
    found = db.value("SELECT hash FROM nodes WHERE level = ? AND position = ?", level, position)
    if found is None:
        raise Refusal("store-damaged", "a cache is incomplete. Run: stepseal audit --repair")
    return found


def block_hashes(ids: Sequence[str]) -> list[bytes]:
    """The root of each whole block among `ids`, which start at a block's start."""
    hashes = merkle.leaf_hashes(map(bytes.fromhex, ids[: len(ids) - len(ids) % BLOCK]))
    for _ in range(LOWEST_LEVEL):
        hashes = merkle.level_above(hashes)
    return hashes


def store_blocks(db: Database, position: int, hashes: list[bytes]) -> None:
    """Store the blocks from `position` on, and each node above that they complete."""
    level = LOWEST_LEVEL
    while hashes:
        rows = [(level, at, value) for at, value in enumerate(hashes, position)]
        db.many("INSERT INTO nodes VALUES (?, ?, ?)", rows)
        if position % 2:
            hashes = [_node(db, level, position - 1), *hashes]
        hashes, level, position = merkle.level_above(hashes), level + 1, position // 2
