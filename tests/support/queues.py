"""A real `queue serve` on loopback, and devices whose container is a no-op."""

import http.client
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from stepseal.runners.policies.running import Engine
from stepseal.runners.queue import enrolling
from stepseal.runners.queue.client import Client
from stepseal.runners.queue.device import open_device


class NoOp:
    """In place of a container. A step whose last word is `false` fails."""

    def start(self, write_snapshot):
        pass

    def run(self, step, log):
        log(f"ran {step.argv[-1]}\n".encode())
        return int(step.argv[-1] == "false"), None


NO_OP = Engine(lambda plan: "no-op", lambda plan, run_id, should_stop: nullcontext(NoOp()))


class Served:
    def __init__(self, owner, *options):
        self.owner, self.options, self.port = owner, options, 0
        self.folder = owner.folder.with_name(f"{owner.name}-queue")
        self.devices = []
        self.start()

    def start(self):
        """After a kill, on the same port."""
        line = f"queue serve --dir {self.folder} --port {self.port} --json"
        self.process = self.owner.start(line, *self.options, stdout=subprocess.PIPE, text=True)
        text = ""
        while not text.endswith("}\n"):
            more = self.process.stdout.readline()
            assert more, text
            text += more
        said = json.loads(text)
        self.url, self.pin = said["url"], said["fingerprint"]
        self.port = int(self.url.rpartition(":")[2])
        self.token = Path(said["owner_token_file"]).read_text().strip()
        self.owner.variables |= {"STEPSEAL_QUEUE_URL": self.url, "STEPSEAL_QUEUE_TOKEN": self.token}

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.devices:
            process.kill()
            process.wait()
        self.kill()

    def __call__(self, line, body=None, token=None):
        return json.loads(Client(self.url, token or self.token).fetch(line, body))

    def raw(self, line, body=None, headers=()):
        """The status, headers and body, with no token unless one is given."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(*line.split(), body, dict(headers))
            response = connection.getresponse()
            return response.status, response.headers, response.read()
        finally:
            connection.close()

    def register(self, fields):
        return self("POST /api/policies", fields)["id"]

    def grant(self, role, policy, label="lab", **more):
        return self(
            "POST /api/grants", {"label": label, "role": role, "policies": [policy], **more}
        )

    def submit(self, policy, commit, external_id=None, token=None):
        fields = {"policy": policy, "commit": commit, "adapter": "script"}
        fields["external_id"] = external_id or os.urandom(8).hex()
        return self("POST /api/jobs", fields, token)["id"]

    def job(self, job):
        return self(f"GET /api/jobs/{job}")

    def counts(self):
        return self("GET /api/overview")["counts"]

    def enroll(self, policy, repo, label="lab"):
        """The paths of a new device's state, and of its repositories file."""
        issued = self.grant("device", policy, label)
        (folder := self.owner.folder / issued["id"]).mkdir()
        (folder / "enrollment.json").write_text(json.dumps(issued))
        enrolling.enroll(str(folder / "enrollment.json"), self.pin, str(folder / "state.json"))
        return str(folder / "state.json"), str(mapping(folder / "repos.toml", policy, repo))

    @contextmanager
    def device(self, policy, repo, label="lab"):
        with open_device(*self.enroll(policy, repo, label), lambda line: None, NO_OP) as device:
            yield device

    def spawn(self, policy, repo):
        """A no-op device in a process of its own. Returns the path of its state."""
        paths = self.enroll(policy, repo)
        self.devices.append(
            subprocess.Popen([sys.executable, __file__, *paths], env=self.owner.env)
        )
        return paths[0]


def mapping(path, policy, repo):
    path.write_text(
        f'[{policy}]\npath = "{repo.path}"\ntrusted_base = "{repo.base}"\n'
        f'policy_sha256 = "{repo.sha256}"\n'
    )
    return path


def events(folder, kind):
    """The stream and body of each such event, read from a ledger's table and nothing else."""
    with closing(sqlite3.connect(Path(folder) / ".stepseal" / "ledger.db")) as database:
        rows = database.execute("SELECT data FROM events WHERE type = ?", [kind]).fetchall()
    return [(event["stream"], event["body"]) for event in (json.loads(row[0]) for row in rows)]


def jobs_run_by(states):
    """Each job id, as often as the devices' own ledgers say that it was started."""
    folders = [f"{state}.runs" for state in states]
    started = (
        events(f, "policy.started") for f in folders if Path(f, ".stepseal/ledger.db").exists()
    )
    return [body["ticket"]["job"] for found in started for _, body in found]


if __name__ == "__main__":
    parent = os.getppid()
    with open_device(*sys.argv[1:], lambda line: None, NO_OP) as opened:
        for _ in opened.serve(lambda: "interrupted" if os.getppid() != parent else None):
            pass
