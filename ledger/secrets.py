"""Keeping credentials out of an append-only record, and out of bundles."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache

from ..verify.names import recordable
from .keys import withheld

SHORTEST = 8
RECORDED_VARIABLES = (
    "LANG", "LC_ALL", "LC_COLLATE", "LC_NUMERIC", "TZ", "PYTHONHASHSEED", "SOURCE_DATE_EPOCH",
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "CUDA_VISIBLE_DEVICES",
    "CC", "CXX", "CFLAGS", "CXXFLAGS", "MPLBACKEND", "CI", "SLURM_JOB_ID",
)  # fmt: skip

_WORDS = {"key", "pass", "auth", "pat", "pwd", "credential", "credentials", "secrets", "dsn"}
_ENDINGS = ("token", "secret", "password", "passwd", "passphrase", "apikey", "accesskey")
_POINTERS = {"file", "path", "dir", "sock", "url", "uri", "id", "name", "type", "method"}
_CREDENTIAL_FILES = {
    ".env", ".envrc", ".netrc", "_netrc", ".pgpass", ".pypirc", ".npmrc", ".git-credentials",
    ".Renviron", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "secrets.json", "secrets.toml",
    "secrets.yaml", "secrets.yml", "credentials.json", "kaggle.json",
}  # fmt: skip
KEY_OPENINGS = (b"{", b"-----BEGIN ")
_KEY_STORES = (".env", ".p12", ".pfx", ".keytab")
_TEMPLATES = (".example", ".sample", ".template", ".dist")

_AWS_SECRET = (
    rb"(?i)secret_access_key[\"']? ?[=:] ?[\"']?(?![\w+/]*EXAMPLE)[A-Z0-9+/]{40}(?![\w+/])"
)
# Each shape has a literal that is quick to look for before its pattern runs.
_SHAPES = {
    b"gh": ("GitHub token", rb"gh(?<!\wgh)[pousr]_[A-Za-z0-9]{36,255}"),
    b"github_pat_": ("GitHub token", rb"github_pat_\w{50,255}"),
    b"glpat-": ("GitLab token", rb"glpat-[\w.-]{20,255}"),
    b"AKIA": (
        "AWS key",
        rb"AKIA(?<![\w+/]AKIA)(?=[A-Z]{0,15}[2-7])(?!.{9}EXAMPLE)[A-Z2-7]{16}(?![\w+/])",
    ),
    b"ecret_access_key": ("AWS key", _AWS_SECRET),
    b"ECRET_ACCESS_KEY": ("AWS key", _AWS_SECRET),
    b"GOCSPX-": ("Google client secret", rb"GOCSPX-[\w-]{28}"),
    b"sig=": ("signed URL", rb"(?<=[?&]sig=)[\w%+/=]{40,200}"),
    b"ignature=": ("signed URL", rb"(?<=[?&]X-)(?:Amz|Goog)-Signature=[0-9a-f]{64,1024}"),
    b"xox": ("Slack token", rb"xox[abprs]-[0-9]{6,20}-[A-Za-z0-9-]{10,255}"),
    b"sk-": (
        "API key",
        rb"sk-(?<![\w-]sk-)(?:(?:ant|proj|or|svcacct)-[\w-]{32,255}|[A-Za-z0-9]{32,255})",
    ),
    b"_live_": ("API key", rb"(?<!\w)[sr]k_live_[A-Za-z0-9]{20,255}"),
    b"AIza": ("Google API key", rb"AIza(?<![\w+/]AIza)[\w-]{35}(?![\w+/])"),
    b"hf_": ("Hugging Face token", rb"hf_(?<!\whf_)[A-Za-z]{34}(?!\w)"),
    b"pypi-AgE": ("package index token", rb"pypi-AgE[\w-]{50,999}"),
    b"npm_": ("npm token", rb"npm_(?<!\wnpm_)[A-Za-z0-9]{36}(?!\w)"),
    b".eyJ": ("web token", rb"eyJ[\w-]{10,999}\.eyJ[\w-]{10,4000}\.[\w-]{20,999}"),
    b"earer ": (
        "bearer token",
        rb"(?<=[Bb]earer )(?=[A-Za-z._~+/-]{0,99}[0-9])[\w.~+/-]{20,4000}=*",
    ),
    b"PRIVATE KEY": (
        "private key",
        rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----[\s\w+/=\\:,-]{40,8000}?"
        rb"(?:-----END [A-Z ]{0,40}-----|\Z)",
    ),
}
_URL_PASSWORD = (
    rb"(://[^\s/:@\"'<>]{0,200}:)(?![$<{%*\[]|(?i:pass(?:word)?|secret|pwd)@)"
    rb"([^\s/\"'<>,]{1,500})(@[\w\[])"
)
# In an argument: an option and its value, a header or JSON member, a key in a URL, and USER:PASS.
_VALUE = r"""(?!-)("[^"]*"|'[^']*'|[^\s;&|"']+)"""
_PAIR = r"""((?<![\w-])-[\w-]+[= ]+|\b[\w-]+=|\b[\w-]+["']?: *(?:(?i:bearer|basic|token) )?)"""
_LOGIN = r"""((?:^|\s)(?:-u|--user)[ =]['"]?[^\s:]+:)(?!\d+(?:\s|$))([^\s"']+)"""
# Programs whose `-p` gives a password.
_TAKING_DASH_P = ("mysql", "mysqldump", "mysqladmin", "mariadb", "mariadb-dump", "sshpass")
_DASH_P = (
    r"""(\b(?:mysql|mariadb)[\w-]* (?:(?:[^;&|"']|"[^"]*"|'[^']*'){0,500}? )?-p|\bsshpass +-p *)"""
    + _VALUE
)
_SETS = r"(?m)^(?:export )?[ \t]*(\w+) *= *"
_REST = r"""(?!["'])((?:\S| +(?=[^\s#]))+)"""
_ENV_FILES = (".env", ".env.local", ".envrc", ".Renviron")


def is_secret_name(name: str) -> bool:
    """True of `API_KEY` and `--auth-token`; false of `KEYBOARD` and `TOKEN_FILE`."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if not words or name == "PWD" or words[-1] in _POINTERS:
        return False
    return any(word in _WORDS or word.endswith(_ENDINGS) for word in words)


def credential_files(paths: Sequence[str], folder: str = "") -> set[str]:
    """Those of `paths`, below `folder`, that hold credentials, judged by their last part."""
    joined = "\0".join(paths)
    if not any(hint in joined for hint in (*_CREDENTIAL_FILES, *_KEY_STORES)):
        return set()
    names = ((path, path.rpartition("/")[2]) for path in paths)
    return {
        path
        for path, name in names
        if "/.github/workflows/secrets." not in f"{folder}/{path}"  # That one looks for them.
        if name in _CREDENTIAL_FILES
        or name.endswith(_KEY_STORES)
        or (name.startswith(".env.") and not name.endswith(_TEMPLATES))
    }


def is_private_key(head: bytes) -> bool:
    """A PEM or OpenSSH key, or a service account's JSON."""
    if head[:1] == b"{":
        return b'"private_key": "-----BEGIN' in head[:1000]
    return head.startswith(b"-----BEGIN ") and b"PRIVATE KEY" in head[:60]


@cache
def _pattern(source: bytes) -> re.Pattern[bytes]:
    return re.compile(source)


class Redactor:
    """Knows the secrets of one environment. A mask names its variable, as `${API_KEY}`."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        variables = {**os.environ, **withheld} if environment is None else environment
        self._masks: dict[bytes, bytes] = {}
        self._learn(variables.items())

    def _learn(self, variables: Iterable[tuple[str, str]]) -> None:
        for name, value in variables:
            # A variable that points at a file is no secret, and masking it would hide a path.
            if len(value) >= SHORTEST and _is_secret_variable(name):
                if not (os.path.isabs(value) and os.path.exists(value)):
                    self.add(value, f"${{{name}}}")

    def learn_file(self, place: str) -> None:
        """Know the secrets of a `.env` file, which a step loads for itself."""
        with suppress(OSError):
            if os.path.isfile(place):
                with open(place, "rb") as file:
                    text = os.fsdecode(file.read(1 << 20).removeprefix(BOM_UTF8))
                # A shell ends a value at `;`, and dotenv at the end of its line.
                lines = [pair for end in (_VALUE, _REST) for pair in re.findall(_SETS + end, text)]
                self._learn((name, value.strip("\"'")) for name, value in lines)

    def learn_folder(self, folder: str) -> None:
        for name in _ENV_FILES:
            self.learn_file(os.path.join(folder, name))

    def add(self, value: str, mask: str) -> None:
        for spelling in {value, value.strip()}:
            if len(spelling) >= SHORTEST:
                self._masks.setdefault(os.fsencode(spelling), os.fsencode(mask))

    @property
    def longest(self) -> int:
        """No secret is longer, so this much overlap between two chunks finds them all."""
        return max([8300, *map(len, self._masks)])

    def known_in(self, data: bytes) -> str | None:
        """The mask of a secret of this environment that `data` holds."""
        for value, mask in self._masks.items():
            if value in data:
                return os.fsdecode(mask)
        return None

    def find(self, data: bytes, *, shapes: bool = True) -> str | None:
        """What kind of credential `data` holds, if any. Shapes occur by chance in binary data."""
        if mask := self.known_in(data):
            return f"the value of {mask}"
        if not shapes:
            return None
        for literal, (kind, source) in _SHAPES.items():
            if literal in data and _pattern(source).search(data):
                return f"a {kind}"
        if b"@" in data and _pattern(_URL_PASSWORD).search(data):
            return "a password in a URL"
        return None

    def mask(self, data: bytes) -> bytes:
        for value in sorted(self._masks, key=len, reverse=True):
            data = data.replace(value, self._masks[value])
        for literal, (kind, source) in _SHAPES.items():
            if literal in data:
                data = _pattern(source).sub(f"[masked {kind}]".encode(), data)
        if b"@" in data:
            data = _pattern(_URL_PASSWORD).sub(rb"\1[masked]\3", data)
        return data

    def text(self, text: str) -> str:
        """`text`, masked and spelled for an event."""
        raw = not text.isascii() and not re.search("[\ufffd\ud800-\udc7f\udd00-\udfff]", text)
        data = os.fsencode(text) if raw else text.encode(errors="backslashreplace")
        return recordable(os.fsdecode(self.mask(data)))

    def command(self, argv: Sequence[str]) -> list[str]:
        """Mask a command. Its secret arguments are then masked in its logs too."""
        masked: list[str] = []
        program = ""
        for before, argument in zip(["", *argv], argv, strict=False):
            if " -p" in argument:
                argument = re.sub(_DASH_P, self._hide_value, argument)
            name = argument.rpartition("/")[2]
            program = name if name in _TAKING_DASH_P else program
            if program and argument[:2] == "-p" and argument[2:]:
                argument, program = "-p" + self._hide(argument[2:], literal=True), ""
            elif program == "sshpass" and before == "-p":
                argument, program = self._hide(argument, literal=True), ""
            elif before[:1] == "-" and "=" not in before and _is_secret_option(before):
                argument = argument if argument[:1] == "-" else self._hide(argument, literal=True)
            elif before in ("-u", "--user"):
                argument = re.sub(_LOGIN, self._hide_value, f"-u {argument}")[3:]
            elif any(mark in argument[1:] for mark in "=: "):
                argument = re.sub(
                    _LOGIN + r"|([?&]key=)([^\s&\"']{8,})", self._hide_value, argument
                )
                argument = self._hide_pairs(argument)
            masked.append(argument)
        return [self.text(argument) for argument in masked]

    def _hide_pairs(self, text: str) -> str:
        """A name that is no secret's may be followed by one, as in `-H 'Api-Key: ...'`."""
        at = 0
        while match := re.compile(_PAIR + _VALUE).search(text, at):
            at = match.end(1)
            if _is_secret_option(re.split(r"[\"':= ]", match[1])[0]):
                hidden = self._hide_value(match)
                text, at = (
                    text[: match.start()] + hidden + text[match.end() :],
                    match.start() + len(hidden),
                )
        return text

    def _hide_value(self, match: re.Match[str]) -> str:
        lead, value = (group for group in match.groups() if group is not None)
        bare = value.strip("\"'")
        return lead + (value.replace(bare, self._hide(bare)) if bare else value)

    def _hide(self, value: str, *, literal: bool = False) -> str:
        """In a shell's script, `$NAME` is no secret. In a `literal` argument, it may be one."""
        is_variable = value[:1] == "$" and (not literal or value.strip("${}") in os.environ)
        if (
            os.fsencode(value) in self._masks
            or is_variable
            or not value
            or value[:2] == "//"
            or os.path.exists(value)
        ):
            return value
        self.add(value, "[masked]")
        return "[masked]"

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        allowed = [*RECORDED_VARIABLES, *environment.get("STEPSEAL_RECORD_ENV", "").split(",")]
        return {name: self.text(environment[name]) for name in allowed if name in environment}


def _is_secret_variable(name: str) -> bool:
    lowered = name.lower()
    hinted = any(word in lowered for word in (*_WORDS, *_ENDINGS))
    return hinted and is_secret_name(name)


def _is_secret_option(option: str) -> bool:
    """Narrower than for variables: `--key 2` and `--sort-key name` are no secrets."""
    words = re.findall(r"[a-z]+", option.lower())
    qualified = {"api", "access", "secret", "private", "license", "auth"}
    if words in (["authorization"], ["cookie"]):
        return True
    if words[-1:] == ["key"]:
        return not qualified.isdisjoint(words)
    vocabulary = {"pad", "eos", "bos", "unk", "mask", "sep", "cls", "stop", "max", "per", "no"}
    return bool(words) and words[-1].endswith(_ENDINGS) and vocabulary.isdisjoint(words)


class Watcher:
    """Looks for something in a file that comes in chunks, across their seams too."""

    def __init__(self, overlap: int) -> None:
        self._overlap, self._tail = overlap, b""

    def views(self, chunk: bytes) -> tuple[bytes, ...]:
        seam = self._tail + chunk[: self._overlap] if self._tail else b""
        self._tail = (self._tail + chunk[-self._overlap :])[-self._overlap :]
        return (seam, chunk) if seam else (chunk,)
