"""The metadata that makes a bundle a Process Run Crate (0.5, on RO-Crate 1.1)."""

from collections.abc import Mapping, Sequence
from urllib.parse import quote

from ...verify.claims import exports as names
from ...verify.digests import hex_of
from ...verify.keys import fingerprint
from ...verify.values import encode
from ..export.guide import command_line
from ..export.shipment import Shipment
from ..ledger import now
from .flow import Activity, File, Folder, Use, activities, key_id, stated

Link = dict[str, str]
_STANDARD = "https://w3id.org/ro/crate/1.1"
_PROFILE = "https://w3id.org/ro/wfrun/process/0.5"
_CONTEXT = [f"{_STANDARD}/context", "https://w3id.org/ro/terms/workflow-run/context"]
_DOCUMENTS = {
    names.REPORT: ("A report on this evidence", "text/html"),
    names.GUIDE: ("How to check and reproduce it", "text/markdown"),
    names.EVENTS: ("The signed events that all this is derived from", "application/jsonl"),
}


def render_crate(shipment: Shipment, signers: Sequence[str]) -> bytes:
    crate = _Crate(shipment)
    actions = [crate.action(activity) for activity in activities(shipment)]
    subjects = [subject.name for subject in shipment.selection.subjects]
    keys = " ".join(f"--key {signer}" for signer in signers)
    profile = {"name": "Process Run Crate", "version": "0.5"}
    terms = {"name": "No licence is stated", "description": "Ask the sender for terms of use."}
    root = {
        "@id": "./",
        "@type": "Dataset",
        "conformsTo": crate.add(_PROFILE, "CreativeWork", profile),
        "name": f"Evidence for {', '.join(subjects[:5])}{' and more' if subjects[5:] else ''}",
        "description": "A Stepseal bundle. This description proves nothing. Confirm the keys "
        f"with the sender, then run: stepseal verify BUNDLE {keys}",
        "datePublished": now()[:19] + "Z",
        "license": crate.add("#licence", "CreativeWork", terms),
        "hasPart": crate.parts,
        "mentions": [*actions, *crate.folders.values()],
    }
    descriptor = {
        "@id": names.CRATE,
        "@type": "CreativeWork",
        "conformsTo": {"@id": _STANDARD},
        "about": {"@id": "./"},
    }
    graph = [descriptor, stated(root), *crate.entities.values()]
    return encode({"@context": _CONTEXT, "@graph": graph}) + b"\n"


class _Crate:
    def __init__(self, shipment: Shipment) -> None:
        self.entities: dict[str, dict[str, object]] = {}
        self.parts = [
            self.add(member, "File", {"name": name, "encodingFormat": media})
            for member, (name, media) in _DOCUMENTS.items()
        ]
        self.folders: dict[str, Link] = {}
        self._files: dict[tuple[str, str | None], Link] = {}
        self._members: dict[str | None, Link] = {}
        for parcel in shipment.parcels:
            name = f"The listing of {parcel.path}/" if parcel.role == "listing" else parcel.path
            about = _about(File(name, parcel.digest, parcel.size))
            link = self.add(quote(parcel.member), "File", about)
            self._files[parcel.path, parcel.digest] = self._members[parcel.digest] = link
            self.parts.append(link)

    def add(self, name: str, kind: str, fields: Mapping[str, object]) -> Link:
        if name not in self.entities:
            self.entities[name] = {"@id": name, "@type": kind, **fields}
        return {"@id": name}

    def _file(self, file: File) -> Link:
        """Its member, or a description of a file that has none of its own."""
        if (file.path, file.digest) not in self._files:
            copy = self._members.get(file.digest)
            whereabouts = {"sameAs": copy} if copy else {"description": "Not included."}
            name = f"#file-{hex_of(file.digest or 'withheld')}-{quote(file.path, safe='')}"
            link = self.add(name, "CreativeWork", _about(file) | whereabouts)
            self._files[file.path, file.digest] = link
        return self._files[file.path, file.digest]

    def _input(self, use: Use | Folder) -> Link:
        if isinstance(use, Use):
            return self._file(use.file)
        if use.id not in self.folders:
            parts = [self._file(member.file) for member in use.members]
            about = stated({"name": f"{use.path}/", "identifier": use.digest, "hasPart": parts})
            self.folders[use.id] = self.add(f"#folder-{use.id}", "Collection", about)
        return self.folders[use.id]

    def _instrument(self, activity: Activity) -> Link:
        started, end = activity.step.started, activity.step.finished
        used = end.environments[0] if end and end.environments else None
        name = started.argv[0] if started.argv else used.program if used else "Stepseal"
        name, version = name.rpartition("/")[2], used and used.version
        identity = quote(f"{name} {version}" if version else name, safe="")
        about = stated({"name": name, "softwareVersion": version})
        return self.add(f"#program-{identity}", "SoftwareApplication", about)

    def action(self, activity: Activity) -> Link:
        step, signer = activity.step, activity.signer
        state = "Active" if not step.stream.closed else "Failed" if activity.faults else "Completed"
        agent = {"@id": f"#key-{key_id(signer)}"}
        if agent["@id"] not in self.entities:
            self.add(agent["@id"], "Person", {"name": f"The holder of {fingerprint(signer)}"})
        doubts = [f"something else may have written {f.path}" for f in activity.made if f.uncertain]
        fields = {
            "name": step.started.name,
            "description": command_line(step) if step.started.argv else step.started.kind,
            "disambiguatingDescription": "; ".join([*step.gaps, *doubts]) or None,
            "instrument": self._instrument(activity),
            "agent": agent,
            "object": [self._input(use) for use in activity.uses],
            "result": [self._file(file) for file in activity.made],
            "startTime": activity.began[:23] + "+00:00",
            "endTime": activity.ended and activity.ended[:23] + "+00:00",
            "actionStatus": f"http://schema.org/{state}ActionStatus",
            "error": "; ".join(activity.faults) if state == "Failed" else None,
        }
        return self.add(f"#step-{activity.id}", "CreateAction", stated(fields))


def _about(file: File) -> dict[str, object]:
    if file.digest is None:
        return {"name": file.path}
    return {"name": file.path, "identifier": file.digest, "contentSize": str(file.size)}
