"""Whether a step that goes along with a result, as tests do, ran on what that result rests on."""

from collections.abc import Iterable, Sequence

from ..digests import is_folder
from ..events import Artifact, Ref
from ..evidence import Evidence
from ..names import parents
from .freshness import has_changed, is_cache
from .lineage import Key, source_files, trace
from .steps import Step

Versions = dict[str, set[str]]


def _by_path(files: Iterable[tuple[str, str, int]]) -> Versions:
    found: Versions = {}
    for path, digest, _ in files:
        found.setdefault(path, set()).add(digest)
    return found


def _versions(artifacts: Iterable[Artifact], evidence: Evidence) -> Versions:
    distinct = {(each.path, each.digest): each for each in artifacts}.values()
    return _by_path(file for each in distinct for file in evidence.files(each))


def _read_by(step: Step, evidence: Evidence) -> Versions:
    return evidence.derived(step.stream.key, _versions, step.inputs, evidence)


class Basis:
    """What lies behind the events that made some results."""

    def __init__(self, evidence: Evidence, producers: Iterable[Ref]) -> None:
        trail = trace(evidence, producers)
        inputs = [item for step in trail.steps for item in step.inputs]
        self._evidence = evidence
        self._streams = {stream.key for stream in trail.streams}
        self._made = {output.path for step in trail.steps for output in step.outputs}
        self._files = _versions(inputs, evidence)
        self._folders = _by_path((i.path, i.digest or "", 0) for i in inputs if is_folder(i.digest))
        self._sources = _by_path(f for _, files in source_files(trail, evidence) for f in files)
        self._compared: dict[Key, tuple[bool, set[str]]] = {}

    def holds(self, step: Step) -> bool:
        return step.stream.key in self._streams

    def compare(self, step: Step, results: Sequence[Artifact]) -> tuple[bool, list[str]]:
        """Whether `step` read any of this or the results, and the paths that it saw otherwise."""
        if step.stream.key not in self._compared:
            self._compared[step.stream.key] = self._compare(step)
        shares, others = self._compared[step.stream.key]
        read, final = _read_by(step, self._evidence), _versions(results, self._evidence)
        same = {path for path, digests in final.items() if digests <= read.get(path, set())}
        differing = {path for path in final if path in read} | others
        return shares or bool(same), sorted(differing - same)

    def _compare(self, step: Step) -> tuple[bool, set[str]]:
        read = _read_by(step, self._evidence)
        shared = read.keys() & self._files.keys()
        others = {path for path in shared if not read[path] <= self._files[path]}
        folders = {item.path: item.digest for item in step.inputs if is_folder(item.digest)}
        for path, digests in self._sources.items():
            looked = path in read or not folders.keys().isdisjoint([*parents(path), "."])
            if looked and not digests <= read.get(path, set()):
                others.add(path)
        made = self._made | {output.path for output in step.outputs}
        for path in folders.keys() & self._folders.keys():
            versions = self._folders[path]
            if all(has_changed(self._evidence, path, folders[path], v, made) for v in versions):
                others.add(path)
        others = {path for path in others if not is_cache(path)}
        return bool(shared - others), others
