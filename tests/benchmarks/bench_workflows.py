"""Workflows, the acceptance pack, tools, assistants and telemetry."""

import itertools
import json
import os
import shutil
import ssl
import sys
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import patch

import stepseal
from harness import STEPSEAL, Row, at_sizes, call, fresh_store, medians, random_files, run

sys.path.append(str(Path(__file__).parents[1] / "support"))
from packages import offline
from tools import PLAN, write_tool

MIB = 1 << 20
_NUMBERS = itertools.count()


def rows(folder):
    for program in ("Rscript", "openssl", "uv"):
        if shutil.which(program) is None:
            raise SystemExit(f"these timings need {program}")
    for group in (_shipped, _suites, _tools, _assistants, _posting):
        yield from group(_new(folder))


def _new(folder):
    (place := folder / str(next(_NUMBERS))).mkdir()
    return place


def _shipped(folder):
    fresh_store(folder)
    suite = run([STEPSEAL, "benchmark"], folder)
    yield Row("all shipped workflows", suite.seconds, "s", 60, at_most=True)
    with stepseal.Project.at(folder) as project:
        accept = lambda _: call(stepseal.run_acceptance, project=project)  # noqa: E731
        yield at_sizes("stepseal.run_acceptance", accept, repeats=1)
    run([STEPSEAL, "export", "--step", "benchmark", "--step", "acceptance", "-o", "r.zip"], folder)
    (verified,) = medians(lambda: run([STEPSEAL, "verify", "r.zip"], folder), repeats=3)
    yield Row("verify both runs", verified.seconds, "s", None)


def _suites(folder):
    def manifest(size):
        cases = [
            {"id": f"c{n}", "title": "A write", "outcome": "provenance",
             "inputs": {"*": {"path": f"{n}.txt"}}, "expect": {"path__contains": f"{n}.txt"}}
            for n in range(size)
        ]  # fmt: skip
        about = dict.fromkeys(["id", "version", "title", "summary"], "writes")
        plan = {"steps": ["host_file_write"], "failure_conditions": ["none"], "cases": cases}
        (folder / "workflow.json").write_text(json.dumps(about | plan))
        return folder

    def command(size):
        return run([STEPSEAL, "benchmark", manifest(size)], folder)

    def register(size):
        return call(lambda: [stepseal.workflow_step(f"s{n}")(manifest) for n in range(size)])

    fresh_store(folder)
    yield at_sizes("benchmark", command, 8, "cases", repeats=1)
    yield at_sizes(
        "stepseal.run_suite", lambda n: call(stepseal.run_suite, manifest(n)), 8, "cases", repeats=1
    )
    yield at_sizes("stepseal.workflow_step", register, 3000, "steps")


def _tools(folder):
    @cache
    def tool(size):
        fresh_store(place := _new(folder))
        return place, write_tool(place, os.urandom(size * MIB))

    def without_weights(size):
        shutil.rmtree(tool(size)[0] / "weights", ignore_errors=True)
        return tool(size)[0]

    def up(size):
        return run([STEPSEAL, "tool", "up", "tool.toml"], without_weights(size))

    def admit(size):
        place, digest = tool(size)
        return run([STEPSEAL, "tool", "admit", "--expect", f"weights/m.pt={digest}"], place)

    def up_in_python(size):
        with stepseal.Project.at(place := without_weights(size)) as project:
            return call(stepseal.bring_up, project, stepseal.read_tool_plan(place / "tool.toml"))

    def admit_in_python(size):
        with stepseal.Project.at(tool(size)[0]) as project:
            return call(stepseal.admit_tool, project, {"weights/m.pt": tool(size)[1]})

    def read(size):
        more = (f'[[weights]]\npath="{n}"\nsource="s"\nsha256="{n:064}"\n' for n in range(size - 1))
        (folder / "plan.toml").write_text(PLAN + "".join(more))
        return call(stepseal.read_tool_plan, folder / "plan.toml")

    for name, measure in [
        ("tool up", up), ("tool admit", admit), ("stepseal.bring_up", up_in_python),
        ("stepseal.admit_tool", admit_in_python),
    ]:  # fmt: skip
        with patch.dict(os.environ, offline(folder)):
            yield at_sizes(name, measure, 8, "MiB of weights", repeats=1)
    yield at_sizes("stepseal.read_tool_plan", read, 1000, "weights files")


def _assistants(folder):
    def delegate(size):
        def model(messages):
            is_last = len(messages) == 2 * size
            code = "host.submit_output(1)" if is_last else f"open('{len(messages)}', 'w').close()"
            return f"```python\n{code}\n```"

        with stepseal.Project.at(_new(folder)) as project:
            return call(stepseal.delegate, project, "Write.", model, max_turns=size)

    def deliver(project, size):
        work, paths = stepseal.Deliverable(project), [f"m{n}.py" for n in range(size)]
        for path in paths:
            work.write(path, f"NAME = {path!r}\n" * 100)
        tests = [{"command": "true", "producing_cell_id": work.test("true").stream.id}]
        work.submit({
            "source_files": [{"path": path} for path in paths], "entry_points": paths[:1],
            "architecture_summary": "Flat.", "test_evidence": tests,
        })  # fmt: skip

    def deliverable(size):
        with stepseal.Project.at(_new(folder)) as project:
            return call(deliver, project, size)

    def gate(size):
        with stepseal.Project.at(folder) as project:
            return call(stepseal.Gate(project).check, "code", "total = sum(table[rows])\n" * size)

    @cache
    def workspace(size):
        random_files(place := _new(folder), size, 4096)
        (place / "fit.csv").write_text("slope\n2\n")
        return place

    def review(size):
        with stepseal.Project.at(workspace(size)) as project:
            return call(stepseal.review, project, "2", "fit.csv", lambda _: '{"verdict": "pass"}')

    yield at_sizes("stepseal.delegate", delegate, 5, "turns", repeats=1)
    yield at_sizes("stepseal.Deliverable", deliverable, 20, "source files", repeats=1)
    yield at_sizes("stepseal.Gate", gate, 1000, "lines of code")
    yield at_sizes("stepseal.GatePolicy", lambda _: call(stepseal.GatePolicy, egress=False))
    yield at_sizes("stepseal.review", review, 1000, "files in the workspace")


class _Answer(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        answer = b'{"choices": [{"message": {"content": "Yes."}}]}'
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@contextmanager
def _server(folder):
    """The address of an HTTPS server on this machine, which is trusted meanwhile."""
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout k.pem -out c.pem -subj /CN=local"
    run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "c.pem", folder / "k.pem")
    trusting = {"SSL_CERT_FILE": str(folder / "c.pem"), "DO_NOT_TRACK": "0"}
    with HTTPServer(("127.0.0.1", 0), _Answer) as server, patch.dict(os.environ, trusting):
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def _posting(folder):
    @cache
    def history(size):
        with stepseal.Project.at(place := _new(folder)) as project, project.ledger.writing():
            for _ in range(size):
                stepseal.Gate(project).check("code", "pass")
        return place

    def telemetry(*words):
        return lambda size: run([STEPSEAL, "telemetry", *words], history(size))

    with _server(folder) as url:
        model, consent = stepseal.OpenAICompatible(url, "any"), stepseal.Telemetry(folder)
        message = {"role": "user", "content": "word " * 400}
        yield at_sizes(
            "stepseal.OpenAICompatible", lambda n: call(model, [message] * n), 50, "messages"
        )
        consent.grant(url)
        yield at_sizes("stepseal.Telemetry", lambda _: call(consent.send, consent.stamp({})))
        yield at_sizes("telemetry grant", telemetry("grant", url))
        yield at_sizes("telemetry status", telemetry("status"))
        yield at_sizes("telemetry send", telemetry("send"), 200, "streams", repeats=1)
        yield at_sizes("telemetry revoke", telemetry("revoke"))
