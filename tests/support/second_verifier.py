"""A second verifier of Stepseal bundles, written from docs/format.md alone.

It covers zip files, the core event types and checks I1 to I12, C1 to C7, T1, T3 and O1 to O4,
for a recipient who gives keys and nothing else. Usage: python second_verifier.py BUNDLE KEYFILE
"""

import json
import math
import re
import struct
import sys
import zlib
from base64 import b64decode, b64encode
from collections import defaultdict
from contextlib import contextmanager
from datetime import datetime
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from unicodedata import normalize

from blake3 import blake3
from nacl.exceptions import BadSignatureError
from nacl.signing import VerifyKey

MIB = 2**20
REQUIRED = {"events.jsonl", "seals.txt", "checkpoint", "inclusion.txt", "consistency.txt"}
REQUIRED |= {"subjects.json", "manifest.json"}
OPTIONAL = {"report.html", "REPRODUCE.md", "handovers.txt", "ro-crate-metadata.json"}
LITTER = re.compile(r"\.DS_Store|Thumbs\.db|desktop\.ini|\._.*", re.DOTALL)


class Failure(Exception):
    """The first failed check, as "CHECK code"."""


def need(condition, problem):
    if not condition:
        raise Failure(problem)


@contextmanager
def reading(problem):
    """Whatever cannot be decoded inside this block is that problem."""
    try:
        yield
    except (ValueError, OverflowError, RecursionError, struct.error, zlib.error) as error:
        raise Failure(problem) from error


def digest(data):
    return "blake3:" + blake3(data).hexdigest()


def unb64(text, size):
    raw = b64decode(text)
    if len(raw) != size or b64encode(raw).decode() != text:
        raise ValueError(text)
    return raw


def need_signed(signer, signature, lines, problem):
    try:
        VerifyKey(unb64(signer, 32)).verify("\n".join([*lines, ""]).encode(), signature)
    except BadSignatureError as error:
        raise Failure(problem) from error


def reach(starts, links):
    """The starts, and all that a chain of (from, to) links leads to."""
    found = set(starts)
    while more := {to for source, to in links if source in found} - found:
        found |= more
    return found


def plain(name):
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/"))


def above(path):
    return {path[:at] for at, char in enumerate(path) if char == "/"}


def join(folder, entry):
    if folder == "." and entry.split("/")[0] != "~":  # A project's own ~ stays ./~.
        return entry
    return folder.removesuffix("/") + "/" + entry


def is_relative(text):
    if type(text) is not str:
        return False
    raw = re.sub(b"\xef\xbf\xbd([0-9a-f]{2})", lambda m: bytes([int(m[1], 16)]), text.encode())
    again = raw.decode(errors="surrogateescape").replace("\ufffd", "\udcef\udcbf\udcbd")
    again = re.sub("[\udc80-\udcff]", lambda m: f"\ufffd{ord(m[0]) - 0xDC00:x}", again)
    return again == text and plain(text)


def is_path(text):
    return text in (".", "/") or is_relative(re.sub(r"^/|^\./(?=~(/|\Z))", "", text))


def fits(value, schema):
    """A schema is a type, a pattern for text, a range, [item], {key: schema}, {str: schema} for
    a map, a tuple of alternatives, or a test of text. A key that ends in ? may be absent."""
    match schema:
        case type():
            return schema is object or type(value) is schema
        case str():
            return type(value) is str and re.fullmatch(schema, value, re.ASCII)
        case range():
            return type(value) is int and value in schema
        case tuple():
            return any(fits(value, option) for option in schema)
        case list():
            return type(value) is list and all(fits(item, schema[0]) for item in value)
        case dict() if str in schema:
            return type(value) is dict and fits(list(value.values()), [schema[str]])
        case dict():
            return (
                type(value) is dict
                and all(key in value for key in schema if not key.endswith("?"))
                and all(
                    "?" not in key and fits(item, schema.get(key, schema.get(key + "?", ())))
                    for key, item in value.items()
                )
            )
    return type(value) is str and schema(value)


def parse(data, schema, problem):
    def record(pairs):
        need(len(dict(pairs)) == len(pairs), problem)
        return dict(pairs)

    def number(text):
        need(math.isfinite(float(text)), problem)
        return int(text) if text.lstrip("-").isdigit() else float(text)

    numbers = dict.fromkeys(["parse_int", "parse_float", "parse_constant"], number)
    with reading(problem):
        value = json.loads(data.decode(), object_pairs_hook=record, **numbers)
        json.dumps(value, ensure_ascii=False).encode()  # Refuses a lone surrogate.
        need(fits(value, schema), problem)
    return value


# The schemas are laid out by hand, to read like the page's tables.
# fmt: off
NULL, SIZE, ID = type(None), range(2**53), "[0-9a-f]{64}"
DIGEST, EITHER = f"blake3:{ID}", f"(blake3|folder):{ID}"
TEXT_OR_NULL, NUMBER_OR_NULL = (str, NULL), (int, float, NULL)
REFS = [{"ledger": ID, "event": ID}]
EVENT = {"seq": SIZE, "prev": (ID, NULL), "time": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z",
         "signer": lambda text: unb64(text, 32), "stream": "[0-9a-f]{32}", "pos": SIZE,
         "type": str, "v": int, "body": dict}
ARTIFACT = {"path": is_path, "digest": (EITHER, NULL), "size?": SIZE, "executable?": bool,
            "kept?": bool, "withheld?": ("credential|unknown", NULL), "sha256?": (ID, NULL)}
INPUT = ARTIFACT | {"known_by": "declared|traced|inferred", "producers?": REFS}
OUTPUT = ARTIFACT | {"known_by": INPUT["known_by"], "uncertain?": bool,
                     "untouched?": (EITHER, NULL)}
LISTING = [{"path": is_relative, "kind?": "file|link|folder|special|credential", "size?": SIZE,
            "digest?": (DIGEST, NULL), "executable?": bool, "target?": TEXT_OR_NULL}]
SUBJECTS = [{"name": str, "events": REFS, "artifact?": (ARTIFACT, NULL), "inferred?": bool}]
MANIFEST = {"members": [{"name": str, "digest": DIGEST, "size": SIZE}],
            "omitted": [{"path": str, "digest": EITHER,
                         "reason": "not-needed|large|excluded|outside|unavailable"}]}
BODIES = {
    "ledger.created": {"format": range(1, 2), "nonce": str,
                       "succeeds?": ({"ledger": ID, "size": SIZE, "reason": str}, NULL)},
    "ledger.forgot": {"digests": [DIGEST]},
    "ledger.imported": {"ledgers": [ID], "events": SIZE, "signers": [str]},
    "bundle.exported": {
        "format": SIZE, "events": DIGEST, "subjects": DIGEST, "manifest": DIGEST, "since?": [SIZE],
        "earlier": [SIZE], "whole?": (SIZE, NULL), "timestamped?": bool, "allowed_secrets?": [str]},
    "step.started": {
        "name": str, "kind": str, "argv?": [str], "cwd?": is_path, "accept?": [int],
        "timeout?": NUMBER_OR_NULL, "stdin?": (is_path, NULL), "stdout?": (is_path, NULL),
        "promised?": [is_path], "variables?": {str: str}, "platform?": {str: str},
        "git?": ({"commit": TEXT_OR_NULL, "dirty": (bool, NULL)}, NULL), "code?": (DIGEST, NULL),
        "uses?": REFS, "after?": REFS, "detached?": bool},
    "step.read": {"inputs": [INPUT]},
    "step.metric": {"name": str, "value": object, "at?": (int, NULL)},
    "step.wrote": {"outputs": [OUTPUT]},
    "step.lost": {"outputs": [OUTPUT]},
    "step.finished": {
        "status": "succeeded|failed|timed_out|interrupted|killed|cancelled",
        "inputs_known": "sandboxed|traced|hooked|declared|unobserved", "exit_code?": (int, NULL),
        "signal?": TEXT_OR_NULL, "error?": TEXT_OR_NULL, "reported_by?": TEXT_OR_NULL,
        "changed?": [str], "missing?": [str], "gaps?": [str], "removed?": [str], "created?": [str],
        "swept?": [{"folder": is_path, "suffix": str, "deep?": bool}], "ignored?": SIZE,
        "wall_seconds?": NUMBER_OR_NULL, "cpu_seconds?": NUMBER_OR_NULL,
        "peak_memory?": (SIZE, NULL),
        "logs?": {str: {"digest": DIGEST, "size": SIZE, "omitted?": SIZE}},
        "environments?": [{"kind": str, "program": str, "confidence": "measured|assumed",
                           "digest?": (DIGEST, NULL), "version?": TEXT_OR_NULL,
                           "details?": (DIGEST, NULL)}]},
    "waiver.granted": {"name": str, "reason": str, "digest": EITHER,
                       "changes": [{"path": str, "old": (EITHER, NULL), "new": (EITHER, NULL)}]},
    "reproduction.finished": {
        "name": str, "sandboxed": bool, "reproduced": bool, "taken_as_recorded": [str],
        "reruns": [{"ledger": ID, "step": str, "name": str, "error?": TEXT_OR_NULL,
                    "outputs": [{"path": str, "recorded": EITHER, "found": (EITHER, NULL)}]}]},
}
# fmt: on
TERMINAL = BODIES.keys() - {"step.started", "step.read", "step.metric", "step.wrote"}
BAD_ZIP = "I1 bad-archive"


def zip_name(raw):
    try:
        return raw.decode().replace("\\", "/")
    except UnicodeDecodeError:
        return raw.decode("cp437").replace("\\", "/")


def zip_header(data, at, name_size, extra_size, numbers):
    """A header's name, and its numbers with those that ZIP64 holds filled in."""
    name, extra = struct.unpack_from(f"{name_size}s{extra_size}s", data, at)
    while len(extra) >= 4:
        tag, size = struct.unpack_from("<HH", extra)
        field, extra = struct.unpack_from(f"4x{size}s", extra)[0], extra[4 + size :]
        need(tag != 0x7075 or zip_name(field[5:]) == zip_name(name), BAD_ZIP)
        for index, number in enumerate(numbers):
            if tag == 1 and number == 0xFFFFFFFF:
                numbers[index], field = struct.unpack_from("<Q", field)[0], field[8:]
    return name, *numbers


def zip_directory(data):
    """Where the central directory starts, and its entries in the order of their members."""
    end = len(data) - 22
    magic, *stated, comment = struct.unpack("<4s4H2IH", data[-22:])
    need(magic == b"PK\5\6" and not comment, BAD_ZIP)
    if data[end - 20 : end - 16] == b"PK\6\7":
        disk, at, disks = struct.unpack_from("<IQI", data, end - 16)
        magic, size, *wide = struct.unpack_from("<4sQ4x2I4Q", data, at)
        need((magic, at + 12 + size, disk, disks) == (b"PK\6\6", end - 20, 0, 1), BAD_ZIP)
        need(all(a in (b, 0xFFFF, 0xFFFFFFFF) for a, b in zip(stated, wide, strict=True)), BAD_ZIP)
        stated, end = wide, at
    *disks, here, count, size, start = stated
    need(disks == [0, 0] and here == count and start + size == end, BAD_ZIP)
    need(count <= 2_000_000 and size <= 400 * MIB, "I2 limit")
    entries, at = [], start
    for _ in range(count):
        magic, shared, crc, packed, size = struct.unpack_from("<4s4x8s3I", data, at)
        *lengths, disk, mode, offset = struct.unpack_from("<4H4xHI", data, at + 28)
        need(magic == b"PK\1\2" and not disk, BAD_ZIP)
        name, size, packed, offset = zip_header(data, at + 46, *lengths[:2], [size, packed, offset])
        entries.append((offset, name, shared, mode, crc, packed, size))
        at += 46 + sum(lengths)
    need(at == end, BAD_ZIP)
    need(sum(entry[-1] for entry in entries) <= min(2**44, 2**30 + 200 * len(data)), "I2 limit")
    return start, sorted(entries)


def unzip(data):
    """I1: each member's (content, packed size). zipfile would overlook bytes between members."""
    start, entries = zip_directory(data)
    edges, members = [entry[0] for entry in entries] + [start], {}
    need(edges[0] == 0, BAD_ZIP)
    for (at, name, shared, mode, crc, packed, size), end in zip(entries, edges[1:], strict=True):
        magic, local, crc2, packed2, size2, *lengths = struct.unpack_from("<4s2x8s3I2H", data, at)
        name2, size2, packed2 = zip_header(data, at + 30, *lengths, [size2, packed2])
        flags, method = struct.unpack("<HH4x", shared)  # Then the time and the date.
        need((magic, local, name2) == (b"PK\3\4", shared, name), BAD_ZIP)
        need(not flags & ~0x80E and method in (0, 8), BAD_ZIP)
        for here, central in (crc2, crc), (packed2, packed), (size2, size):
            need(here == central or (flags & 8 and here == 0), BAD_ZIP)
        at += 30 + sum(lengths)
        content, tail = data[at : at + packed], data[at + packed : end]
        need(at + packed <= end and (flags & 8 or not tail), BAD_ZIP)
        if flags & 8:  # A descriptor has an optional signature, and sizes of 4 or 8 bytes.
            tail = tail.removeprefix(b"PK\7\x08") if len(tail) in (16, 24) else tail
            layout = "<3I" if len(tail) == 12 else "<I2Q"
            need(struct.unpack(layout, tail) == (crc, packed, size), BAD_ZIP)
        if method == 8:
            inflater = zlib.decompressobj(-15)
            content = inflater.decompress(content, size + 1)
            need(inflater.eof and not inflater.unused_data, BAD_ZIP)
        need(len(content) == size, BAD_ZIP)
        name = zip_name(name)
        if content or not name.endswith("/"):
            need(name not in members, "I1 duplicate-member")
            need(plain(name), "I1 unsafe-name")
            need(mode & 0o170000 in (0, 0o100000), "I1 not-a-file")
            members[name] = content, packed
    return members


def node(left, right):
    return sha256(b"\1" + left + right).digest()


def split(size):
    return 1 << (size - 1).bit_length() - 1


def tree_root(start, end, leaves, proof):
    """I8. Leaves are (seq, id), ascending. A proof that runs out raises ValueError."""
    leaves = [leaf for leaf in leaves if start <= leaf[0] < end]
    if not leaves:
        return unb64(next(proof, ""), 32)
    if end - start == 1:
        return sha256(b"\0" + bytes.fromhex(leaves[0][1])).digest()
    middle = start + split(end - start)
    if leaves[0][0] >= middle:
        right = tree_root(middle, end, leaves, proof)
        return node(tree_root(start, middle, leaves, proof), right)
    return node(tree_root(start, middle, leaves, proof), tree_root(middle, end, leaves, proof))


def both_roots(old, new, proof, old_root):
    """I9: the roots at two sizes, by RFC 6962's SUBPROOF. Off the left edge, old_root is None."""
    if old == new:
        return [old_root or unb64(next(proof, ""), 32)] * 2
    if old <= (half := split(new)):
        before, after = both_roots(old, half, proof, old_root)
        return [before, node(after, unb64(next(proof, ""), 32))]
    roots = both_roots(old - half, new - half, proof, None)
    left = unb64(next(proof, ""), 32)
    return [node(left, root) for root in roots]


def each(events, key):
    """The items of one list, such as `inputs`, in the bodies of these events."""
    return [item for event in events for item in event.body.get(key, [])]


def known(event):
    return event.type in BODIES and event.v == 1


def closes(event):
    return known(event) and event.type in TERMINAL


def inputs(stream):
    merged = {}
    for item in each(stream, "inputs"):
        first = merged.setdefault((item["path"], item["digest"]), item | {"producers": []})
        first["producers"] += item.get("producers", [])
    return merged.values()


def one_of_digest_and_withheld(artifacts):
    return all((item["digest"] is None) != (item.get("withheld") is None) for item in artifacts)


class Bundle:
    """Each check leaves on the bundle what it has vouched for, for later checks to use."""

    def __init__(self, data):
        with reading(BAD_ZIP):
            self.zip = unzip(data)
        found = [name for name in self.zip if name.split("/")[-1] == "events.jsonl"]
        self.root = min(found, key=len, default="").removesuffix("events.jsonl")
        need(all(self.root + name in self.zip for name in REQUIRED), "I3 member-missing")

    def read(self, name, most=512 * MIB):
        content, packed = self.zip[self.root + name]
        need(len(content) <= min(most, 32 * MIB + 50 * packed), "I2 limit")
        return content

    def lines(self, name):
        content = self.read(name, math.inf)
        need(content.count(b"\n") <= 5_000_000, "I2 limit")
        lines = content.split(b"\n")
        need(max(map(len, lines)) <= 16 * MIB, "I2 limit")
        need(not lines.pop(), "I3 member-malformed")
        return lines

    def rows(self, name):
        return [line.decode().split(" ") for line in self.lines(name)]

    def check_syntax(self):
        self.events, self.seals, bad = [], [], "I3 event-malformed"
        for line in self.lines("events.jsonl"):
            event = SimpleNamespace(**parse(line, EVENT, bad), id=digest(line)[7:], line=line)
            with reading(bad):
                datetime.fromisoformat(event.time)
            need((event.seq == 0) == (event.prev is None), bad)
            if known(event):
                need(fits(event.body, BODIES[event.type]), bad)
                named = each([event], "inputs") + each([event], "outputs")
                need(one_of_digest_and_withheld(named), bad)
            self.events.append(event)
        with reading("I3 member-malformed"):
            for ledger, first, last, signature in self.rows("seals.txt"):
                need(fits([ledger, first, last], [ID]), "I3 member-malformed")
                self.seals.append((ledger, first, last, unb64(signature, 64)))

    def check_seals(self):
        self.commits, self.streams, tips, rest = [], defaultdict(list), {}, iter(self.events)
        for ledger, first, last, signature in self.seals:
            commit = [next(rest, None)]
            while commit[-1] and commit[-1].id != last:
                commit.append(next(rest, None))
            head = commit[0]
            need(commit[-1] and head.id == first, "I4 seal-mismatch")
            need(head.seq or head.id == ledger, "I3 event-malformed")
            for a, b in pairwise(commit):
                need((b.prev, b.seq) == (a.id, a.seq + 1), "I4 broken-chain")
                same = (b.pos, b.stream, b.signer) == (a.pos + 1, a.stream, a.signer)
                need(same, "I4 mixed-commit")
            message = ["stepseal seal v1", ledger, first, last]
            need_signed(head.signer, signature, message, "I4 bad-seal")
            if tip := tips.get(ledger):
                linked = (head.seq, head.prev) == (tip.seq + 1, tip.id)
                need(linked or head.seq > tip.seq + 1, "I4 broken-chain")
            for event in commit:
                event.ledger, event.stream = ledger, (ledger, event.stream)
                self.streams[event.stream].append(event)
            tips[ledger] = commit[-1]
            self.commits.append(commit)
        need(next(rest, None) is None, "I4 unsealed-event")

    def check_export(self):
        last = self.commits[-1] if self.commits else []
        need([event.type for event in last] == ["bundle.exported"], "I6 no-export")
        *others, self.export = self.events
        body = self.export.body
        need(self.export.v == 1 and body["format"] == 1, "I6 unknown-format")
        need(max(len(body["earlier"]), len(body.get("since", []))) <= 256, "I2 limit")
        need(body["events"] == digest(b"".join(e.line + b"\n" for e in others)), "I6 events-differ")
        self.own = [event for event in self.events if event.ledger == self.export.ledger]
        need(self.events[-len(self.own) :] == self.own, "I6 events-misplaced")
        if (whole := body.get("whole")) is not None:  # I4 showed that seq rises.
            need(0 < whole == len(self.own) - 1 and self.own[-2].seq == whole - 1, "I6 not-whole")
        for name in "subjects", "manifest":
            need(digest(self.read(name + ".json")) == body[name], "I6 member-changed")
        self.subjects = parse(self.read("subjects.json"), SUBJECTS, "I6 member-malformed")
        self.results = [item["artifact"] for item in self.subjects if item.get("artifact")]
        need(one_of_digest_and_withheld(self.results), "I6 member-malformed")

    def check_tree(self):
        export, size, bad = self.export, self.export.seq + 1, "I7 bad-checkpoint"
        name = "stepseal/" + export.ledger
        with reading(bad):
            note = f"({name})\n({size})\n(.*)\n\n\u2014 {name} (.*)\n"
            need(note := re.fullmatch(note, self.read("checkpoint").decode()), bad)
            root, signature = unb64(note[3], 32), unb64(note[4], 68)
        key_id = sha256(name.encode() + b"\n\1" + b64decode(export.signer)).digest()[:4]
        need(signature[:4] == key_id, bad)
        need_signed(export.signer, signature[4:], note.groups()[:3], bad)
        with reading(bad := "I8 bad-inclusion"):
            proof = (line.decode() for line in self.lines("inclusion.txt"))
            leaves = [(0, export.ledger)] + [(event.seq, event.id) for event in self.own]
            need(tree_root(0, size, leaves, proof) == root and not list(proof), bad)
        with reading(bad := "I9 bad-consistency"):
            sizes = sorted({*each([export], "earlier"), *each([export], "since")})
            for old, (text, then, *proof) in zip(sizes, self.rows("consistency.txt"), strict=True):
                need(text == str(old) and 1 <= old <= size, bad)
                then, proof = unb64(then, 32), iter(proof)
                need(both_roots(old, size, proof, then) == [then, root] and not list(proof), bad)

    def check_members(self):
        manifest = parse(self.read("manifest.json"), MANIFEST, "I10 member-malformed")
        self.omitted = {item["digest"] for item in manifest["omitted"]}
        self.listed = {item["name"]: item["digest"] for item in manifest["members"]}
        need(len(self.listed) == len(manifest["members"]), "I10 member-malformed")
        for name, stated in self.listed.items():
            allowed = name.startswith("files/") or name in {"objects/" + stated[7:], *OPTIONAL}
            need(allowed, "I10 member-malformed")
        stamp = {"timestamp.tsr", "timestamp.sig"} if self.export.body.get("timestamped") else set()
        need(all(self.root + name in self.zip for name in stamp), "I10 member-missing")
        spare = self.zip.keys() - {self.root + name for name in {*REQUIRED, *stamp, *self.listed}}
        self.shipped = {}
        for item in manifest["members"]:
            name = self.root + item["name"]
            if name not in self.zip:
                alike = sorted(n for n in spare if normalize("NFC", n) == normalize("NFC", name))
                need(alike, "I10 member-missing")
                spare.remove(alike[0])
                self.zip[name] = self.zip.pop(alike[0])
            data = self.zip[name][0]
            need((len(data), digest(data)) == (item["size"], item["digest"]), "I10 member-changed")
            self.shipped[item["digest"]] = item["name"]
        need(all(LITTER.fullmatch(name.split("/")[-1]) for name in spare), "I10 member-added")
        self.handovers = set()
        with reading(bad := "I11 bad-handover"):
            rows = self.rows("handovers.txt") if "handovers.txt" in self.listed else []
            for old, new, by_old, by_new in rows:
                for key, signature in (old, by_old), (new, by_new):
                    need_signed(key, unb64(signature, 64), ["stepseal hand-over v1", old, new], bad)
                self.handovers.add((old, new))
        if stamp:
            with reading(bad := "I12 bad-timestamp-seal"):
                signature = unb64(self.read("timestamp.sig").decode(), 64)
            message = ["stepseal timestamp v1", self.export.id, digest(self.read("timestamp.tsr"))]
            need_signed(self.export.signer, signature, message, bad)

    def check_streams(self):
        for stream in self.streams.values():
            need([event.pos for event in stream] == list(range(len(stream))), "I5 stream-gap")
            for a, b in pairwise(stream):  # I4 lets the signer change only between commits.
                need(not closes(a), "I5 stream-reopened")
                heir = b.signer in reach([a.signer], self.handovers)
                need(heir or b.type == "step.lost", "I5 stream-taken-over")

    def resolve(self, refs, problem="C2 dangling-reference"):
        events = [self.index.get((ref["ledger"], ref["event"])) for ref in refs]
        need(all(events), problem)
        return events

    def listing(self, folder):
        bad = "C2 bad-listing"
        need(name := self.shipped.get("blake3:" + folder[7:]), bad)
        entries = parse(self.read(name), LISTING, bad)
        paths = {entry["path"] for entry in entries}
        need([entry["path"] for entry in entries] == sorted(paths), bad)
        for entry in entries:
            kind = entry.get("kind", "file")
            need((kind == "file") == (entry.get("digest") is not None), bad)
            need((kind == "link") == (entry.get("target") is not None), bad)
            need(not above(entry["path"]) & paths, bad)
        return [entry for entry in entries if entry.get("digest")]

    def files(self, artifact, key="digest"):
        """The (path, digest, size) triples of an artifact's `digest`, or of its `untouched`."""
        path, stated = artifact["path"], artifact.get(key)
        if stated not in self.listings:
            return {(path, stated, artifact.get("size", 0))} if stated else set()
        entries = self.listings[stated]
        return {(join(path, e["path"]), e["digest"], e.get("size", 0)) for e in entries}

    def made(self, events):
        return {file for output in each(events, "outputs") for file in self.files(output)}

    def accounts(self, event, artifact, inferred):
        """C4. A folder's own path and digest count as a file's do. No digest matches nothing."""

        def marks(item):
            found = [*self.files(item), (item["path"], item["digest"])]
            return {mark[1] if inferred else mark[:2] for mark in found if mark[1]}

        return any(marks(artifact) & marks(output) for output in each([event], "outputs"))

    def check_steps(self):
        need(all(map(known, self.events)), "C1 unknown-event")
        self.index = {(event.ledger, event.id): event for event in self.events}
        self.needs, self.follows = set(), set()
        for key, stream in self.streams.items():
            needed = each(stream, "uses") + [r for i in inputs(stream) for r in i["producers"]]
            self.needs |= {(key, event.stream) for event in self.resolve(needed)}
            self.follows |= {(key, event.stream) for event in self.resolve(each(stream, "after"))}
        self.named = each(self.events, "inputs") + each(self.events, "outputs") + self.results
        stated = {item.get(key) or "" for item in self.named for key in ("digest", "untouched")}
        self.listings = {d: self.listing(d) for d in stated if d.startswith("folder:")}
        for stream in self.streams.values():
            start, end, types = stream[0].body, stream[-1].body, [event.type for event in stream]
            if any(name.startswith("step.") for name in types):
                need(types[0] == "step.started" not in types[1:], "C3 step-malformed")
            if end.get("status") == "succeeded":
                code, bad = end.get("exit_code"), "C3 false-success"
                accepted = code in (start.get("accept") or [0])
                need(accepted or (code is None and not start.get("argv")), bad)
                need(end.get("signal") is end.get("error") is None and not end.get("missing"), bad)
                paths = {output["path"] for output in each(stream, "outputs")}
                need(paths.issuperset(start.get("promised", [])), bad)
            for item in inputs(stream):
                for event in self.resolve(item["producers"]):
                    inferred = item["known_by"] == "inferred"
                    need(self.accounts(event, item, inferred), "C4 wrong-producer")

    def check_subjects(self):
        bad, stated = "C5 subject-unrecorded", []
        for subject in self.subjects:
            need(events := self.resolve(subject["events"], bad), bad)
            if artifact := subject.get("artifact"):
                inferred = subject.get("inferred")
                need(artifact["path"] == subject["name"], bad)
                need(all(self.accounts(event, artifact, inferred) for event in events), bad)
                made = {file[1] if inferred else file for file in self.made(events)}
                need(all((f[1] if inferred else f) in made for f in self.files(artifact)), bad)
                stated.append((artifact["path"], (artifact["digest"], events)))
            else:
                for first in (self.streams[event.stream][0] for event in events):
                    title = first.type.split(".")[0] + " " + first.body.get("name", first.type)
                    need(subject["name"] == title, bad)
        if self.export.body.get("whole"):
            kept = {}
            for event in self.own:
                for output in each([event], "outputs"):
                    before = kept.pop(output["path"], (None, None))
                    same = output["digest"] == output.get("untouched") == before[0]
                    kept[output["path"]] = before if same else (output["digest"], [event])
            need(stated == [item for item in kept.items() if item[1][0]], "C5 subject-left-out")

    def check_content(self):
        content = {key: self.zip[self.root + name][0] for key, name in self.shipped.items()}
        attached = {event.body.get("code") for event in self.events}
        attached |= {item.get("details") for item in each(self.events, "environments")}
        attached |= {log["digest"] for e in self.events for log in e.body.get("logs", {}).values()}
        accounted, files = content.keys() | self.omitted, set()
        need(attached - {None} <= accounted, "C6 content-unaccounted")
        for item in self.named:
            for path, key, size in self.files(item):
                need(key in accounted or item["digest"] in self.omitted, "C6 content-unaccounted")
                need(key not in content or len(content[key]) == size, "C6 wrong-size")
                files.add((path, key))
            if item.get("sha256") and item["digest"] in content:
                actual = sha256(content[item["digest"]]).hexdigest()
                need(actual == item["sha256"], "C6 wrong-sha256")
        objects = attached | {key for _, key in files} | {"blake3:" + d[7:] for d in self.listings}
        self.delivered = {path: key for item in self.results for path, key, _ in self.files(item)}
        tops, bad = {item["path"] for item in self.results}, "C6 member-unrecorded"
        parents = {parent for path in tops for parent in above(path)}
        for name, key in self.listed.items():
            need(key in objects or not name.startswith("objects/"), bad)
            if (path := name.removeprefix("files/")) != name:
                need((path, key) in files and self.delivered.get(path, key) == key, bad)
                clash = path in parents or tops & {".", path, *above(path)}
                need(path in self.delivered or not clash, bad)
        for body in (e.body for e in self.events if e.type == "reproduction.finished"):
            reruns = body["reruns"]
            ran = bool(reruns) and all(rerun.get("error") is None for rerun in reruns)
            same = all(o["found"] == o["recorded"] for rerun in reruns for o in rerun["outputs"])
            need(body["reproduced"] == (ran and same), "C7 false-reproduction")

    def check_trust(self, keys):
        # Every key here was given for this bundle, so `named-key-unused` cannot fail alone.
        signers = {event.signer for event in self.events}
        need(signers <= reach(keys, self.handovers), "T1 unknown-signer")
        lineage = reach(signers, {(new, old) for old, new in self.handovers})
        retired = [old for old, _ in self.handovers if old in lineage]
        need(len(retired) == len(set(retired)), "T3 two-successors")

    def links_across_ledgers(self):
        """The (step, writer) pairs of streams that only a digest joins."""
        writers, read = defaultdict(list), {}
        for step, stream in self.streams.items():
            read[step] = {file[:2] for item in inputs(stream) for file in self.files(item)}
            for event in stream:
                for output in each([event], "outputs"):
                    for _, key, _ in self.files(output) - self.files(output, "untouched"):
                        writers[key].append(event)
        for step, stream in self.streams.items():
            loose = [file for o in each(stream, "outputs") for file in self.files(o, "untouched")]
            for item in inputs(stream):
                part = slice(1 if item["known_by"] == "inferred" else 0, 2)
                made = {file[part] for file in self.made(self.resolve(item["producers"]))}
                loose += [file for file in self.files(item) if file[part] not in made]
            for path, key, size in loose:  # "That path" is this step's, not the writer's.
                others = [e for e in writers[key] if e.ledger != stream[0].ledger]
                makers = [e for e in others if (path, key) not in read[e.stream]]
                if size >= 64 and (earlier := [e for e in makers if e.time < stream[0].time]):
                    yield step, max(earlier, key=lambda e: (e.time, e.ledger, e.id)).stream

    def check_outcome(self):
        need(self.subjects, "O1 no-subject")
        tops = {e.stream for subject in self.subjects for e in self.resolve(subject["events"])}
        needs = self.needs | set(self.links_across_ledgers())
        behind = reach(tops, needs | self.follows)
        unexcused = tops | {to for source, to in needs if source in behind}
        need(all(closes(self.streams[key][-1]) for key in behind), "O2 open-stream")
        for key in sorted(behind):
            first, end = self.streams[key][0], self.streams[key][-1].body
            if first.type == "step.started" and key in unexcused:
                need(end.get("status") == "succeeded", "O3 step-failed")
            need(not end.get("changed"), "O3 input-changed")
            need(end.get("reproduced", True), "O3 not-reproduced")
        need(set(self.delivered.values()) <= self.shipped.keys(), "O4 content-absent")


def verify(path, key_lines):
    """The exit status, and "CHECK code" of the first failure or else ""."""
    blobs = [line.split()[1] for line in key_lines if line.startswith("ssh-ed25519 ")]
    keys = {b64encode(b64decode(blob)[-32:]).decode() for blob in blobs}
    try:
        bundle = Bundle(Path(path).read_bytes())
        bundle.check_syntax()  # I3
        bundle.check_seals()  # I4
        bundle.check_export()  # I6
        bundle.check_tree()  # I7 to I9
        bundle.check_members()  # I10 to I12
        bundle.check_streams()  # I5, which needs the hand-overs
        bundle.check_steps()  # C1 to C4
        bundle.check_subjects()  # C5
        bundle.check_content()  # C6, C7
        bundle.check_trust(keys)
        bundle.check_outcome()
    except Failure as failure:
        return {"T": 3, "O": 4}.get(str(failure)[0], 1), str(failure)
    return 0, ""


if __name__ == "__main__":
    status, problem = verify(sys.argv[1], Path(sys.argv[2]).read_text().splitlines())
    print(problem)
    sys.exit(status)
