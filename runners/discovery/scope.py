"""Which files are a step's data, and which are only its environment."""

import os
from collections.abc import Iterable
from functools import cache

from ...ledger.ignoring import IGNORE_FILE, read_ignores
from ...ledger.keys import config_path
from ...ledger.project import Project

_SYSTEM = (
    "/usr/", "/lib/", "/lib32/", "/lib64/", "/bin/", "/sbin/", "/etc/", "/proc/", "/sys/", "/dev/",
    "/run/", "/var/cache/", "/var/lib/", "/var/log/", "/var/run/", "/nix/", "/gnu/", "/snap/",
    "/System/", "/Library/", "/Applications/", "/opt/homebrew/", "/private/etc/",
)  # fmt: skip
_DATA_IN_SYSTEM = ("/dev/shm/", "/run/media/")
_ENVIRONMENT_NAMES = {
    "site-packages", "dist-packages", "node_modules", "renv", "__pycache__",
    ".pytest_cache", ".mypy_cache", ".ruff_cache", ".ipynb_checkpoints", ".Rhistory", ".snakemake",
    ".git", ".hg", ".svn", ".gitignore", ".gitattributes", ".gitmodules", ".python-version",
    ".stepseal", IGNORE_FILE, "pyvenv.cfg",
}  # fmt: skip
# Libraries keep downloaded data sets and models among settings and caches.
_DATA_ENDINGS = (
    ".csv", ".tsv", ".parquet", ".arrow", ".feather", ".npy", ".npz", ".h5", ".hdf5", ".h5ad",
    ".nc", ".fits", ".mat", ".rds", ".pt", ".pth", ".ckpt", ".safetensors", ".onnx", ".gguf",
)  # fmt: skip
_DATA_FOLDERS = ("/huggingface/hub/", "/.cache/pooch/", "/.keras/datasets/")
_INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "Meta/package.rds")


class Scope:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._root = os.path.join(project.root, "")
        self._home_settings = os.path.expanduser("~/.")
        package = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        self._ours = {project.store, config_path(), package} - {project.root}
        self._installations: set[str] = set()
        self._is_environment_folder = cache(self._judge_folder)
        self._ignores = read_ignores(project.root)

    def add_programs(self, programs: Iterable[str]) -> None:
        """What lies beside the `bin` of a program outside the project is its installation."""
        home = os.path.join(os.path.expanduser("~"), "")
        for program in programs:
            for path in {program, os.path.realpath(program)}:
                prefix, found, _ = path.rpartition("/bin/")
                above_data = self._root.startswith(prefix + "/") or home.startswith(prefix + "/")
                if found and not above_data and not path.startswith(self._root):
                    self._installations.update(
                        f"{prefix}/{part}"
                        for part in ("bin", "lib", "lib64", "libexec", "share", "etc", "include")
                    )
        self._is_environment_folder.cache_clear()

    def _judge_folder(self, folder: str) -> bool:
        parent, name = os.path.split(folder)
        if folder == self.project.root or not name:
            return False
        if name in _ENVIRONMENT_NAMES or name.endswith((".egg-info", ".dist-info")):
            return True
        if folder in self._ours or folder in self._installations:
            return True
        if self._is_environment_folder(parent):
            return True
        return not self._root.startswith(folder + "/") and any(
            os.path.exists(os.path.join(folder, mark)) for mark in _INSTALLATION_MARKS
        )

    def is_environment(self, path: str) -> bool:
        if path.startswith(self._root):
            is_cache = "/.cache/" in path[len(self._root) - 1 :]
        elif path.startswith(_SYSTEM) and not path.startswith(_DATA_IN_SYSTEM):
            return True
        else:
            is_cache = path.startswith(self._home_settings) or "/.cache/" in path
        if is_cache and not _is_data(path):
            return True
        folder, name = os.path.split(path)
        return (
            name in _ENVIRONMENT_NAMES or _is_bytecode(name) or self._is_environment_folder(folder)
        )

    def is_ignored(self, path: str) -> bool:
        return path.startswith(self._root) and self._ignores(path[len(self._root) :])

    def skips(self, folder: str) -> bool:
        if folder.endswith("/.cache"):
            return True
        return self._is_environment_folder(folder) or self.is_ignored(folder + "/")


def _is_data(path: str) -> bool:
    kept = any(folder in path for folder in _DATA_FOLDERS) and "/.locks/" not in path
    return kept or path.endswith(_DATA_ENDINGS)


def source_of(path: str) -> str:
    """A cached `.pyc` stands for its source."""
    folder, name = os.path.split(path)
    if not _is_bytecode(name):
        return path
    elsewhere = os.environ.get("PYTHONPYCACHEPREFIX", "").rstrip("/")
    home = folder.removesuffix("/__pycache__").removeprefix(elsewhere)
    source = os.path.join(home, name.partition(".")[0] + ".py")
    return source if os.path.isfile(source) else path


def _is_bytecode(name: str) -> bool:
    return ".pyc" in name and (".cpython-" in name or ".pypy" in name)
