"""The two sides of a step: inputs, fixed before it starts, and outputs, settled after it ends."""

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import structs

from ..ledger.producers import origin_of
from ..ledger.scan import Scanner
from ..ledger.walk import Look
from ..verify.claims.freshness import has_changed
from ..verify.claims.steps import Input, KnownBy, Output, StepFinished
from ..verify.digests import is_folder, stored_as
from ..verify.errors import BadInput
from ..verify.events import Artifact
from ..verify.listing import encode_listing
from ..verify.names import holders_of, is_outside, is_within_any, parents

if TYPE_CHECKING:
    from .discovery.edges import Discovered


class Sides:
    def __init__(self, scanner: Scanner, inputs: list[str], outputs: dict[str, KnownBy]) -> None:
        self._scanner, self._project = scanner, scanner.project
        self._inputs, self._outputs = inputs, outputs
        self._fixed: dict[str, tuple[Input, array[int]]] = {}
        self._found_before: dict[str, set[int]] = {}
        self._inferred: set[str] = set()
        self._absent: set[str] = set()
        self._named: set[str] = set()
        self._updated: set[str] = set()

    def fix(self, candidates: Iterable[str], updated: Iterable[str] = ()) -> list[Input]:
        """Hash the declared inputs, which are returned, and files that may prove to be inputs."""
        try:
            self._fix(self._inputs, "declared")
        except OSError as error:
            name = self._project.name_exactly(os.path.normpath(error.filename or self._inputs[0]))
            raise BadInput("bad-input", f"cannot read the input {name}: {error.strerror}") from None
        self._named, self._updated = set(candidates), set(updated)
        declared = set(self._inputs)
        for path in sorted(self._named | self._updated):
            if not is_within_any(path, declared):
                try:
                    self._fix([path], "inferred")
                except OSError:
                    continue
        for path in self._outputs:
            if look := self._look(path):
                self._found_before[path] = set(look.stamps) - {0}
            self._absent.update(
                f for f in (path, *parents(path)) if not os.path.exists(self._project.place(f))
            )
        return [self._fixed[path][0] for path in self._inputs]

    def _fix(self, paths: Sequence[str], known_by: KnownBy) -> None:
        looks = {path: self._scanner.look(path) for path in paths}
        artifacts = self._scanner.each(lambda p: self._capture(p, looks[p], known_by), looks)
        for artifact in artifacts:
            stamps = looks.pop(artifact.path).stamps
            self._fixed[artifact.path] = self.as_input(artifact, known_by), stamps

    def _look(self, path: str) -> Look | None:
        try:
            return self._scanner.look(path)
        except OSError:
            return None

    def _capture(self, path: str, look: Look | None, known_by: KnownBy) -> Artifact:
        return self._scanner.capture(
            path, look, keep=known_by == "declared" or not is_outside(path)
        )

    def as_input(self, artifact: Artifact, known_by: KnownBy) -> Input:
        origin = origin_of(self._project.ledger, artifact)
        if origin.unrecorded and not is_folder(artifact.digest):
            # A link to a result comes from the step that wrote the result.
            target = self._project.name_exactly(
                os.path.realpath(self._project.place(artifact.path))
            )
            if target != artifact.path:
                origin = origin_of(self._project.ledger, structs.replace(artifact, path=target))
                origin.inferred = bool(origin.producers)
        if origin.inferred:
            self._inferred.add(artifact.path)
        return Input.of(artifact, "inferred" if origin.inferred else known_by, origin.producers)

    def settle_outputs(self, result: StepFinished, found: "Discovered | None") -> list[Output]:
        """Notes in `result` those that are missing."""
        wanted = dict(self._outputs)
        if found and "declared" not in wanted.values():
            wanted |= dict(sorted(found.outputs.items()))
        looks = {path: look for path in wanted if (look := self._look(path))}

        def capture(path: str) -> Output | None:
            try:
                artifact = self._capture(path, looks[path], wanted[path])
            except (OSError, BadInput) as error:
                self._project.tell(f"Cannot read the output {path}: {error}")
                unknown = Artifact(path, None, withheld="unknown")
                return None if wanted[path] == "declared" else Output.of(unknown, wanted[path])
            uncertain = found is not None and path in found.uncertain
            return Output.of(
                artifact, wanted[path], self._untouched(artifact, looks[path]), uncertain
            )

        outputs = list(filter(None, self._scanner.each(capture, looks)))
        recorded = {output.path for output in outputs}
        holders = {f for o in outputs for f in (*parents(o.path), *[o.path] * is_folder(o.digest))}
        result.created = sorted(holders & (self._absent | (found.folders if found else set())))[
            :1000
        ]
        result.missing = [p for p, how in wanted.items() if how == "declared" and p not in recorded]
        return outputs

    def _untouched(self, artifact: Artifact, look: Look) -> str | None:
        """The digest of the part of an output that is exactly as it was before the step."""
        before, ledger = self._found_before.get(artifact.path), self._project.ledger
        if not before or artifact.digest is None:
            return None
        same = [stamp in before for _, _, _, stamp, _ in look.found]
        if all(same) or not is_folder(artifact.digest):
            return artifact.digest if all(same) else None
        entries = zip(ledger.listing(artifact.digest), same, strict=True)
        if not (spared := [entry for entry, is_same in entries if is_same and entry.digest]):
            return None
        digest, data = encode_listing(spared)
        ledger.content.put(data, stored_as(digest))
        return digest

    def _is_promised(self, path: str) -> bool:
        return any(self._outputs.get(holder) == "declared" for holder in holders_of(path))

    def _has_changed(self, path: str, found: "Discovered | None") -> bool:
        """Whether a fixed input is no longer what it was, its declared outputs apart."""
        item, stamps = self._fixed[path]
        if self._is_promised(path):
            return False
        if (look := self._look(path)) is None:
            # A step that only deletes its input, as gzip does, read the version that was fixed.
            return not (found and path in found.removed)
        if look.stamps == stamps and 0 not in stamps and not self._may_have_moved(item, look):
            return False
        try:
            now = self._scanner.capture(path, look, keep=False, on_record=False)
        except (OSError, BadInput):
            return True
        return has_changed(self._project.ledger, path, item.digest, now.digest, self._outputs)

    def _may_have_moved(self, item: Input, look: Look) -> bool:
        """Renaming a folder changes no stamp below it."""
        if not item.digest or not is_folder(item.digest):
            return False
        entries = self._project.ledger.listing(item.digest)
        return [entry.path for entry in entries] != [found[0] for found in look.found]

    def settle_inputs(self, result: StepFinished, found: "Discovered | None") -> list[Input]:
        """The inputs that were not declared. Notes in `result` all that changed."""
        result.changed += (path for path in self._inputs if self._has_changed(path, found))
        opened = found.read | found.lost if found else set[str]()
        inputs: list[Input] = []
        for path in sorted((self._fixed.keys() & (self._named | opened)) - set(self._inputs)):
            item, changed = self._fixed[path][0], self._has_changed(path, found)
            written = changed or path in self._outputs or (found and path in found.outputs)
            if path in opened or not written:
                traced = path in opened and path not in self._inferred
                inputs.append(structs.replace(item, known_by="traced") if traced else item)
                if changed and not (found and path in self._updated and path in found.outputs):
                    result.changed.append(path)
            elif found is None and path not in self._outputs:
                result.gaps.append(f"{path} is in its arguments and changed, but was not declared")
        if found:
            result.removed = sorted(found.removed & self._fixed.keys())[:1000]
        if found and not self._inputs:
            inputs += self._discovered_inputs(result, found)
        return inputs

    def _discovered_inputs(self, result: StepFinished, found: "Discovered") -> Iterator[Input]:
        result.ignored, result.swept = found.ignored, found.swept
        looks = {path: self._look(path) for path in sorted(found.read - self._fixed.keys())}

        def capture(path: str) -> Artifact:
            try:
                return self._capture(path, looks[path], "traced")
            except (OSError, BadInput):
                return Artifact(path, None, withheld="unknown")

        for artifact in self._scanner.each(capture, looks):
            yield self.as_input(artifact, "traced")
        for path in sorted(found.lost - self._fixed.keys()):
            yield Input(path, None, withheld="unknown", known_by="traced")
            if path in found.changed and not self._is_promised(path):
                result.changed.append(path)
