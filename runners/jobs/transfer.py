"""Sending a job's inputs to its host, and bringing its outputs home."""

import io
import os
import shutil
import tarfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import IO

from blake3 import blake3

from ...ledger.files import temporary_name
from ...ledger.producers import latest_record
from ...ledger.project import Project
from ...ledger.scan import Scanner
from ...verify.claims.steps import Input
from ...verify.digests import FILE, hex_of, is_folder
from ...verify.errors import Refusal
from ...verify.hashing import CHUNK
from ...verify.listing import Entry
from ...verify.names import is_confined, is_control_path, join, native, recordable
from ...verify.progress import advance
from ..boundary import confine
from .remote import Remote
from .shell import HostError, Unreachable

# Every input gets this time (the year 2000), so what the job wrote shows whatever its clock says.
_SENT_AT = 946_684_800
_PAUSES = (0.5, 2)


def entries_of(project: Project, inputs: Iterable[Input]) -> dict[str, Entry]:
    """Every name that the inputs hold, by its path in the project."""
    found: dict[str, Entry] = {}
    for item in inputs:
        if item.digest and is_folder(item.digest):
            found[item.path] = Entry(item.path, kind="folder")
            found |= {join(item.path, e.path): e for e in project.ledger.listing(item.digest)}
        else:
            kind = "file" if item.digest else "credential"
            found[item.path] = Entry(item.path, item.digest, item.size, item.executable, kind)
    return found


class _Hashing(io.BufferedReader):
    def __init__(self, place: str) -> None:
        super().__init__(io.FileIO(place))
        self.hasher = blake3()

    def read(self, size: int | None = -1, /) -> bytes:
        self.hasher.update(data := super().read(size))
        advance(len(data))
        return data


def _member(name: str, kind: bytes = tarfile.REGTYPE, size: int = 0) -> tarfile.TarInfo:
    member = tarfile.TarInfo(os.path.normpath(native(name)))
    member.type, member.size, member.mtime = kind, size, _SENT_AT
    member.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    return member


def send(
    project: Project,
    remote: Remote,
    inputs: Iterable[Input],
    folders: Iterable[str],
    scripts: Mapping[str, str],
) -> None:
    """Make the job's folder, with exactly the recorded inputs below `work/`."""
    quoted = remote.quoted
    script = f"mkdir -p {quoted} && chmod 700 {quoted} && cd {quoted} && tar -xof -"
    with (
        remote.shell.open(script, None) as (stdin, _),
        tarfile.open(fileobj=stdin, mode="w|", format=tarfile.GNU_FORMAT, bufsize=1 << 16) as tar,
    ):
        for name, text in {**scripts, "sent": ""}.items():
            tar.addfile(_member(name, size=len(data := os.fsencode(text))), io.BytesIO(data))
        for folder in folders:
            tar.addfile(_member(f"work/{folder}", tarfile.DIRTYPE))
        for path, entry in entries_of(project, inputs).items():
            _add(project, tar, path, entry)


def _add(project: Project, tar: tarfile.TarFile, path: str, entry: Entry) -> None:
    member = _member(f"work/{path}", size=entry.size)
    if entry.kind == "file":
        member.mode = 0o755 if entry.executable else 0o644
        with _Hashing(project.place(path)) as file:
            if os.fstat(file.fileno()).st_size == entry.size:
                tar.addfile(member, file)
                if FILE + file.hasher.hexdigest() == entry.digest:
                    return
        raise Refusal("input-changed", f"{path} changed while it was being sent")
    if entry.kind == "folder":
        tar.addfile(_member(f"work/{path}", tarfile.DIRTYPE))
    elif entry.kind == "link":
        member.type, member.linkname = tarfile.SYMTYPE, native(entry.target or "")
        tar.addfile(member)
    else:
        project.tell(f"{path} is a {entry.kind} file, and is not sent to the host.")


def written(remote: Remote, sent: Mapping[str, Entry]) -> tuple[list[str], bool]:
    """The files that the job made or rewrote, and whether it made any that cannot come home."""
    tests = ("-type f", "-type f -newer ../sent", "! -type f ! -type d")
    script = "cd work && " + " && printf '\\0/\\0' && ".join(f"find . {t} -print0" for t in tests)
    lists = os.fsdecode(remote.shell.ask(remote.within(script))).split("\0/\0")
    if len(lists) != len(tests):
        raise HostError(f"{remote.shell.name} did not list the job's files")
    names = ([recordable(n.removeprefix("./")) for n in each.split("\0") if n] for each in lists)
    every, newer, others = ({join(".", name): name for name in each} for each in names)
    made = [p for p in every if (p not in sent or p in newer) and "__pycache__/" not in p]
    files = sorted(path for path in made if is_confined(every[path]) and not is_control_path(path))
    return files, len(files) < len(made) or not others.keys() <= sent.keys()


def fetch(remote: Remote, paths: list[str], staging: str, limit: int) -> dict[str, str]:
    """Unpack `paths` into `staging`, under numbers, and say where each is."""
    names = {"./" + native(path).removeprefix("./"): path for path in paths}
    feed = b"".join(os.fsencode(name) + b"\0" for name in names)
    script = remote.within("cd work && COPYFILE_DISABLE=1 tar -cf - --null -T -")
    pauses = list(_PAUSES)
    while True:
        places: dict[str, str] = {}
        try:
            with remote.shell.open(script, feed) as (_, stdout), suppress(tarfile.TarError):
                _unpack(stdout, names, staging, limit, places)
            if len(places) < len(names):
                raise Unreachable(f"the archive from {remote.shell.name} was cut short")
            return {names[name]: place for name, place in places.items()}
        except Unreachable:
            if not pauses:
                raise
            time.sleep(pauses.pop(0))


def _unpack(
    source: IO[bytes], names: Mapping[str, str], staging: str, limit: int, places: dict[str, str]
) -> None:
    """No name in the archive is ever used as a path."""
    total = 0
    with tarfile.open(fileobj=source, mode="r|", bufsize=1 << 16) as tar:
        for member in tar:
            twin = places.get(member.linkname) if member.islnk() else None
            if member.name not in names or member.name in places or not (twin or member.isreg()):
                message = f"the host sent {member.name!r}, which is not a file that was asked for"
                raise Refusal("bad-archive", message)
            total += os.path.getsize(twin) if twin else member.size
            if total > limit:
                message = f"the outputs are over {limit:,} bytes, and stay on the host."
                raise Refusal("harvest-too-large", f"{message} Raise the cap with --max-gib.")
            place = os.path.join(staging, str(len(places)))
            with suppress(FileNotFoundError):
                os.unlink(place)
            mode = 0o777 if member.mode & 0o100 else 0o666
            content = open(twin, "rb") if twin else tar.extractfile(member) or io.BytesIO()  # noqa: SIM115
            with content, open(os.open(place, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                while chunk := content.read(CHUNK):
                    advance(file.write(chunk))
            places[member.name] = place


def put_in_place(project: Project, staged: Mapping[str, str], *, overwrite: bool) -> None:
    """Move harvested files into the project. Checks them all before it moves one."""
    scanner = Scanner(project, keep=False)
    targets = {path: confine(project.root, project.place(path)) for path in staged}
    for path, target in targets.items():
        if os.path.isdir(target):
            raise Refusal(
                "would-overwrite", f"{path} is a folder here. Move it, and harvest again."
            )
        if overwrite or not os.path.exists(target):
            continue
        digest = scanner.capture(path, on_record=False).digest
        if digest and latest_record(project.ledger, path, hex_of(digest), reads=True):
            continue
        if not digest or digest != scanner.capture(project.name_exactly(staged[path])).digest:
            message = f"{path} holds work that is not on record. Move it, or record it with "
            raise Refusal(
                "would-overwrite", message + "`stepseal add`, or harvest with --overwrite."
            )
    for path, target in targets.items():
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(shutil.move(staged[path], temporary_name(target)), target)
