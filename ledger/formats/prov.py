"""PROV-JSON: steps are activities, file versions are entities, and keys are agents."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from blake3 import blake3

from ...verify.keys import fingerprint
from ...verify.values import encode
from ..export.guide import command_line
from ..export.shipment import Shipment
from .flow import Activity, File, Folder, activities, key_id, stated, stream_id

_PREFIXES = {"stepseal": "urn:stepseal:terms:"} | {
    name: f"urn:stepseal:{name}:" for name in ("step", "file", "folder", "key")
}
BEGINNING = b'{"prefix":{"stepseal":'


def texts(shipment: Shipment) -> Iterator[bytes]:
    document = _Document()
    for activity in activities(shipment):
        document.add(activity)
    yield encode({"prefix": _PREFIXES, **document.records}) + b"\n"


class _Document:
    def __init__(self) -> None:
        self.records: dict[str, dict[str, object]] = defaultdict(dict)
        self._entities: dict[File, str] = {}

    def _relate(self, kind: str, fields: Mapping[str, object]) -> None:
        self.records[kind][f"_:{kind}{len(self.records[kind])}"] = fields

    def _entity(self, file: File) -> str:
        if file not in self._entities:
            # The maker is part of it, since PROV lets an entity be generated only once.
            name = "file:" + blake3(encode([file.path, file.digest, file.maker])).hexdigest(16)
            size = {"$": str(file.size), "type": "xsd:long"}
            content = {"stepseal:digest": file.digest, "stepseal:size": size}
            self.records["entity"][name] = {"prov:label": file.path} | (
                content if file.digest else {"stepseal:withheld": True}
            )
            self._entities[file] = name
        return self._entities[file]

    def _collection(self, folder: Folder) -> str:
        if (name := f"folder:{folder.id}") not in self.records["entity"]:
            self.records["entity"][name] = stated({
                "prov:label": f"{folder.path}/",
                "prov:type": {"$": "prov:Collection", "type": "xsd:QName"},
                "stepseal:digest": folder.digest,
                "stepseal:inferred": [m.path for m in folder.members if m.known_by == "inferred"],
            })  # fmt: skip
            for member in dict.fromkeys(self._entity(use.file) for use in folder.members):
                self._relate("hadMember", {"prov:collection": name, "prov:entity": member})
        return name

    def add(self, activity: Activity) -> None:
        step, name, agent = activity.step, f"step:{activity.id}", f"key:{key_id(activity.signer)}"
        self.records["activity"][name] = stated({
            "prov:label": step.started.name,
            "prov:startTime": activity.began,
            "prov:endTime": activity.ended,
            "stepseal:kind": step.started.kind,
            "stepseal:command": command_line(step) if step.started.argv else None,
            "stepseal:status": step.status,
            "stepseal:fault": activity.faults,
            "stepseal:gap": step.gaps,
            "stepseal:reportedBy": step.finished and step.finished.reported_by,
        })  # fmt: skip
        if agent not in self.records["agent"]:
            self.records["agent"][agent] = {"prov:label": fingerprint(activity.signer)}
        self._relate("wasAssociatedWith", {"prov:activity": name, "prov:agent": agent})
        for use in activity.uses:
            entity = self._collection(use) if isinstance(use, Folder) else self._entity(use.file)
            fields = {"prov:activity": name, "prov:entity": entity}
            how = {"prov:location": use.path, "stepseal:knownBy": use.known_by}
            self._relate("used", fields | how)
        for file in activity.made:
            fields = {"prov:entity": self._entity(file), "prov:activity": name}
            doubt = {"stepseal:uncertain": True} if file.uncertain else {}
            self._relate("wasGeneratedBy", fields | doubt)
        for stream in activity.rests_on:
            informant = f"step:{stream_id(stream)}"
            about = {"prov:label": stream.name, "stepseal:kind": stream.kind}
            self.records["activity"].setdefault(informant, about)
            self._relate("wasInformedBy", {"prov:informed": name, "prov:informant": informant})
