"""One DSSE-signed in-toto statement a line: SLSA provenance for each step, and folders read."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import islice

from ...verify.digests import b64, hex_of
from ...verify.errors import Refusal
from ...verify.hashing import read_chunks
from ...verify.keys import fingerprint
from ...verify.values import encode
from ..content import checked
from ..export.shipment import Shipment
from ..keys import SigningKey
from .flow import Activity, Folder, Use, activities, key_id, stated, stream_id

PAYLOAD_TYPE = "application/vnd.in-toto+json"
PROVENANCE = "https://slsa.dev/provenance/v1"
UNSUCCESSFUL = "urn:stepseal:unsuccessful-step:v1"
FOLDER = "urn:stepseal:folder:v1"
_STATEMENT = "https://in-toto.io/Statement/v1"
# Other tools' envelopes begin with their payload or its type, and are not ours to replace.
BEGINNING = b'{"signatures":[{"keyid":"SHA256:'


def pae(payload_type: str, payload: bytes) -> bytes:
    """What DSSE signs."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def envelopes(texts: Iterable[bytes], key: SigningKey) -> Iterator[bytes]:
    keyid = fingerprint(key.signer)
    for text in texts:
        for payload in text.splitlines():
            signatures = [{"keyid": keyid, "sig": b64(key.sign(pae(PAYLOAD_TYPE, payload)))}]
            fields = {"payloadType": PAYLOAD_TYPE, "payload": b64(payload)}
            yield encode({"signatures": signatures} | fields) + b"\n"


def texts(shipment: Shipment) -> Iterator[bytes]:
    """The statements, a line each, in batches."""
    if not shipment.streams("step"):
        raise Refusal("no-step", "in-toto describes steps, and this holds none. Export a bundle.")
    statements = _Statements(shipment)
    lines = (encode(each) + b"\n" for step in activities(shipment) for each in statements.of(step))
    while batch := b"".join(islice(lines, 256)):
        yield batch
    statements.tell()


class _Statements:
    def __init__(self, shipment: Shipment) -> None:
        self._project = shipment.workspace.project
        self._ledger = shipment.workspace.ledger
        self._sha256: dict[str, str] = {}
        self._lacking: dict[tuple[str, str], None] = {}
        self._folders: dict[str, dict[str, object]] = {}
        self._unsuccessful: list[str] = []
        self._relayed: list[str] = []
        self._proven: set[str] = set()
        self._named: list[tuple[str, str]] = []
        for subject in shipment.selection.subjects:
            for file in shipment.files(subject.artifact) if subject.artifact else ():
                self._named.append(file[:2])
                if "sha256" not in self._digests(*file) and not shipment.selection.whole:
                    message = f"in-toto needs the SHA-256 of {file[0]}, and its recorded content is"
                    hint = "neither stored nor on disk. Put the file back, or export a bundle."
                    raise Refusal("content-unavailable", f"{message} {hint}")

    def _digests(self, path: str, digest: str, size: int) -> dict[str, str]:
        if digest not in self._sha256 and (path, digest) not in self._lacking:
            if found := self._measure(path, digest, size):
                self._sha256[digest] = found
            else:
                self._lacking[path, digest] = None
        known = {"sha256": self._sha256[digest]} if digest in self._sha256 else {}
        return known | {"blake3": hex_of(digest)}

    def _measure(self, path: str, digest: str, size: int) -> str | None:
        """The SHA-256 of bytes that were found, in the same pass, to have the recorded digest."""
        if (stored := self._ledger.content.chunks(digest)) is not None:
            return _hashed(stored)
        place = self._project.place(path)
        with suppress(OSError, Refusal):
            if os.path.isfile(place) and os.path.getsize(place) == size:
                return _hashed(checked(read_chunks(place), digest, Refusal("changed", path)))
        return None

    def _record(self, activity: Activity) -> dict[str, object]:
        """The step's own events, for a statement that has no file to be about."""
        commits = self._ledger.commits(*activity.step.stream.key)
        lines = [line + b"\n" for commit in commits for line in commit.lines]
        digest = _hashed(lines[: len(activity.step.stream.events)])
        return {"name": f"urn:stepseal:step:{activity.id}", "digest": {"sha256": digest}}

    def of(self, activity: Activity) -> Iterator[dict[str, object]]:
        """The step's statement, after one for each folder that it is the first to read."""
        for use in activity.uses:
            if isinstance(use, Folder) and use.id not in self._folders:
                yield self._folder(use)
        yield self._step(activity)

    def _folder(self, folder: Folder) -> dict[str, object]:
        files = [self._dependency(member) for member in folder.members]
        # The SHA-256 binds a step's statement to this list, for those who cannot compute ours.
        digests = {"sha256": _hashed([encode(files)]), "folder1": hex_of(folder.digest)}
        uri = f"urn:stepseal:folder:{folder.id}"
        self._folders[folder.id] = {"name": f"{folder.path}/", "uri": uri, "digest": digests}
        return {
            "_type": _STATEMENT,
            "subject": [self._folders[folder.id]],
            "predicateType": FOLDER,
            "predicate": {"files": files},
        }

    def _step(self, activity: Activity) -> dict[str, object]:
        files = [file for file in activity.made if not file.uncertain]
        made = [
            {"name": file.path, "digest": self._digests(file.path, file.digest, file.size)}
            for file in files
            if file.digest
        ]
        predicate, faults = self._provenance(activity), activity.faults
        if activity.spoiler:
            faults = [*faults, f"it rests on {activity.spoiler}, which did not pass"]
        if faults:
            # Provenance says that a build succeeded, and policies find it by its subjects.
            predicate |= {"status": activity.step.status, "faults": faults, "wrote": made}
            self._unsuccessful.append(activity.step.stream.label)
            made = []
        else:
            self._proven.update(file.digest for file in files if file.digest)
        return {
            "_type": _STATEMENT,
            "subject": made or [self._record(activity)],
            "predicateType": UNSUCCESSFUL if faults else PROVENANCE,
            "predicate": predicate,
        }

    def _provenance(self, activity: Activity) -> dict[str, object]:
        step, exporter = activity.step, self._ledger.key.signer
        started, end = step.started, step.finished
        if relayed := activity.signer != exporter:
            self._relayed.append(step.stream.label)
        kind = started.kind if started.kind in ("source", "manual") else "step"
        external = {
            "name": started.name,
            "kind": started.kind,
            "argv": started.argv,
            "cwd": started.cwd,
            "stdin": started.stdin,
            "stdout": started.stdout,
            "variables": started.variables,
            "code": started.code,
            "acceptExit": started.accept,
        }
        internal = {
            "recordedBy": fingerprint(activity.signer),
            "relayedBy": fingerprint(exporter) if relayed else None,
            "reportedBy": end and end.reported_by,
            "exitCode": end and end.exit_code,
            "inputsComplete": not step.gaps,
            "gaps": step.gaps,
            "uncertainOutputs": [output.path for output in step.outputs if output.uncertain],
            "git": started.git,
            "platform": started.platform,
            "environments": end and end.environments,
        }
        metadata = {
            "invocationId": f"urn:stepseal:step:{activity.id}",
            "startedOn": activity.began[:19] + "Z",
            "finishedOn": activity.ended and activity.ended[:19] + "Z",
        }
        return {
            "buildDefinition": {
                "buildType": f"urn:stepseal:{'relayed-' * relayed}{kind}:v1",
                "externalParameters": stated(external),
                "internalParameters": stated(internal),
                "resolvedDependencies": list(self._dependencies(activity)),
            },
            "runDetails": {
                "builder": {"id": f"urn:stepseal:key:{key_id(activity.signer)}"},
                "metadata": stated(metadata),
            },
        }

    def _dependency(self, use: Use | Folder) -> dict[str, object]:
        notes = {"knownBy": use.known_by}
        if isinstance(use, Folder):
            return self._folders[use.id] | {"annotations": notes}
        if (file := use.file).maker:
            notes["producedBy"] = f"urn:stepseal:step:{file.maker}"
        if file.digest is None:
            return {"name": use.path, "uri": "urn:stepseal:withheld", "annotations": notes}
        digests = self._digests(use.path, file.digest, file.size)
        return {"name": use.path, "digest": digests, "annotations": notes}

    def _dependencies(self, activity: Activity) -> Iterator[dict[str, object]]:
        yield from map(self._dependency, activity.uses)
        for stream in activity.rests_on:
            yield {"name": stream.label, "uri": f"urn:stepseal:step:{stream_id(stream)}"}

    def tell(self) -> None:
        lacking = [path for path, digest in self._lacking if digest not in self._sha256]
        unproven = [path for path, digest in self._named if digest not in self._proven]
        for what, names in (
            ("These steps did not pass, or rest on one that did not", self._unsuccessful),
            ("These files get no provenance, since no passing step surely wrote them", unproven),
            ("Your key signs these steps as relayed, since another recorded them", self._relayed),
            ("These files have no SHA-256, since their recorded content is gone", lacking),
        ):
            if names:
                rest = f" and {len(names) - 5:,} more" if names[5:] else ""
                self._project.tell(f"{what}: {', '.join(names[:5])}{rest}.")


def _hashed(chunks: Iterable[bytes]) -> str:
    hasher = sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()
