"""A tiny protein design tool: its wheel, weights, adapter and plan."""

import hashlib

from packages import wheel

WEIGHTS = hashlib.sha256(b"weights").hexdigest()
TOOL = """\
import hashlib, json
digest = hashlib.sha256(open("weights/m.pt", "rb").read()).hexdigest()
design = dict(target=open("target.txt").read(), sequence="GIV", plddt=80, weights_sha256=digest)
json.dump(design, open("bringup/canary_output.json", "w"))
"""
ADAPTER = """\
import json
design = json.load(open("bringup/canary_output.json"))
design["consumed_weights_sha256"] = design["weights_sha256"]
json.dump(design, open("bringup/downstream_result.json", "w"))
"""
PLAN = f"""\
name = "folder"
version = "2.0"
source = "https://tools.invalid/folder"
revision = "v2.0"
spec = "requirements.txt"
budget_hours = 4

[[weights]]
path = "weights/m.pt"
source = "download.pt"
sha256 = "{WEIGHTS}"

[canary]
target = "P01308"
command = ["python", "-m", "folder"]

[adapter]
path = "adapter.py"
command = ["python", "adapter.py"]
"""


def write_tool(folder, weights=b"weights"):
    """Returns the SHA-256 of its weights."""
    digest = hashlib.sha256(weights).hexdigest()
    wheel(folder / "wheels", "2.0", "folder", {"folder.py": TOOL})
    (folder / "download.pt").write_bytes(weights)
    files = {
        "requirements.txt": "--no-index\n-f wheels\nfolder==2.0\n", "adapter.py": ADAPTER,
        "tool.toml": PLAN.replace(WEIGHTS, digest), "target.txt": "P01308",
    }  # fmt: skip
    for name, text in files.items():
        (folder / name).write_text(text)
    return digest
