"""What a step did to files, in order, boiled down to what it read and what it left."""

from ...verify.claims.steps import InputsKnown

TALKED = "it talked to a daemon or over the network"


class Touches:
    """All paths are absolute."""

    def __init__(self, basis: InputsKnown) -> None:
        self.basis: InputsKnown = basis
        self.read: set[str] = set()
        """Read before the step had replaced them."""
        self.written: set[str] = set()
        self.extended: set[str] = set()
        """Opened for writing without being replaced."""
        self.removed: set[str] = set()
        self.relabelled: set[str] = set()
        """Given a second name, a mode or an owner, which moves a file's time of last change."""
        self.listed: set[str] = set()
        self.globbed: set[str] = set()
        """Listed by a program that does so only when asked to."""
        self.changed: set[str] = set()
        """Different afterwards, though no write was seen."""
        self.doubtful: set[str] = set()
        """Written by this step, or by one that ran beside it."""
        self.programs: dict[str, None] = {}
        self.gaps: dict[str, None] = {}
        self._own: set[str] = set()
        self.folders: set[str] = set()
        self._probed: set[str] = set()

    def reads(self, path: str) -> None:
        if path not in self._own:
            self.read.add(path)
            self._probed.discard(path)

    def replaces(self, path: str) -> None:
        self._own.add(path)
        self.written.add(path)
        self.extended.discard(path)

    def opens(self, path: str, *, reading: bool, writing: bool, fresh: bool) -> None:
        """`fresh` says that nothing of an earlier file is left: it was truncated, or is new."""
        if fresh and reading and path in self._probed:
            # HDF5 opens a file for update only to learn that it exists, and then truncates it.
            self.read.discard(path)
        if fresh or (writing and path in self._own):
            self.replaces(path)
            return
        if reading:
            is_probe = writing and (path in self._probed or path not in self.read)
            self.reads(path)
            self._probed.update([path] if is_probe else [])
        if writing:
            self.extended.add(path)  # Whether it was written shows in its times.

    def removes(self, path: str) -> None:
        if path not in self.written and path not in self.extended:
            self.removed.add(path)
        self._own.add(path)

    def moves(self, old: str, new: str) -> None:
        if old in self.folders:
            self.folders.add(new)
            for path in [p for p in self.written if p.startswith(old + "/")]:
                self.replaces(new + path[len(old) :])
        else:
            self.reads(old)
            self.removes(old)
        self.replaces(new)

    def makes_folder(self, path: str) -> None:
        self.folders.add(path)

    def is_own(self, path: str) -> bool:
        return path in self._own

    def gap(self, text: str) -> None:
        self.gaps[text] = None
