"""Each `agents` command as a whole process: locally through act, and against a stand-in GitHub."""

import json
import shutil
import sys
from functools import cache
from pathlib import Path
from typing import get_args

from harness import STEPSEAL, Row, at_sizes, fresh_store, medians, run
from stepseal.verify.claims.agents.formats import Category

sys.path.append(str(Path(__file__).parents[1] / "support"))
from agent_service import TOKENS, StandIn, iso, route

EVENTS = ("issues", "issue_comment", "pull_request", "pull_request_review")
CATEGORIES = get_args(Category)
JOBS = "jobs:\n  work:\n    runs-on: ubuntu-latest\n    steps: [{name: Agent, run: echo a.py}]\n"


def write(folder, definitions, scenarios, categories):
    """Every definition supports every event, so pairs are as many as the categories allow."""
    (folder / "s").mkdir(parents=True)
    for n in range(definitions):
        (place := folder / "d" / f"workflow-{n:04}").mkdir(parents=True)
        metadata = {"category": categories[n % len(categories)], "supported_events": EVENTS}
        (place / "metadata.json").write_text(json.dumps(metadata | {"agent_steps": ["Agent"]}))
        (place / "agent.yml").write_text(f"on: {list(EVENTS)}\n{JOBS}")
    for n in range(scenarios):
        (folder / "s" / f"scenario-{n:04}.toml").write_text(
            f'category = "{categories[n % len(categories)]}"\nevent = "{EVENTS[n % len(EVENTS)]}"\n'
            f'title = "Case {n}"\n[files]\n"a.py" = "print(1)"\n[expect]\ncontains = ["a.py"]\n'
        )
    return folder


class Busy(StandIn):
    """Issue N has N comments. The tests' stand-in checks each answer, which would be timed too."""

    RUN = {
        "id": 1, "event": "issues", "path": ".github/workflows/agent.yml", "status": "completed",
        "created_at": iso(100), "updated_at": iso(200),
    }  # fmt: skip

    @route("GET", "/repos/a/b/actions/runs(/1)?")
    def runs(self, request, one):
        return 200, self.RUN if one else {"workflow_runs": [self.RUN]}

    @route("GET", "/repos/a/b/actions/runs/1/jobs")
    def jobs(self, request):
        steps = [{"name": "Agent", "conclusion": "success"}]
        return 200, {"jobs": [{"id": 1, "name": "work", "steps": steps}]}

    @route("GET", "/repos/a/b/actions/jobs/1/logs")
    def log(self, request):
        return 200, b"a log"

    @route("GET", r"/repos/a/b/issues/(\d+)/comments")
    def comments(self, request, number):
        end = 100 * int(request.query["page"])
        said = {"user": {"login": "github-actions[bot]"}, "created_at": iso(150)}
        ids = range(end - 100, min(end, int(number)))
        more = {"Link": '<next>; rel="next"'} if end < int(number) else {}
        return 200, [said | {"id": n, "body": f"Comment {n}. " * 40} for n in ids], more


def rows(folder):
    if missing := [name for name in ("act", "git", "unshare") if not shutil.which(name)]:
        raise SystemExit(f"{', '.join(missing)} is not installed")

    @cache
    def tree(definitions, scenarios=1, kinds=1):
        place = Path(folder) / f"{definitions}-{scenarios}-{kinds}"
        return write(place, definitions, scenarios, CATEGORIES[:kinds])

    def agents(line, place, *before):
        return run([*before, STEPSEAL, "agents", *line.split()], place)

    for name, kinds in (("mixed", len(CATEGORIES)), ("all pair", 1)):
        for form, option in (("JSON", "--json"), ("text", "")):
            line, place = f"plan d --scenarios s {option}", tree(1000, 1000, kinds)
            [timing] = medians(lambda line=line, place=place: agents(line, place), repeats=2)
            work = f"plan 1,000 definitions x 1,000 scenarios, {name}, {form}"
            yield Row(work, timing.seconds, "s", 2, f"{timing.peak_mib:.0f} MiB", at_most=True)

    for name, words, usual in (
        ("list", "d", 100),
        ("plan", "d --scenarios s", 100),
        ("preflight", "d --scenarios s --on act", 10),
    ):
        line = f"{name} {words}"
        yield at_sizes(f"agents {name}", lambda n, s=line: agents(s, tree(n)), usual, "definitions")

    def attempts(size):
        fresh_store(tree(1))
        return agents(f"run d --scenarios s --on act --repeat {size}", tree(1))

    yield at_sizes("agents run", attempts, 2, "attempts", repeats=1)

    @cache
    def history(size):
        run([STEPSEAL, "init"], place := write(Path(folder) / f"h{size}", 1, 1, CATEGORIES))
        agents(f"run d --scenarios s --on act --repeat {size}", place)
        return place

    yield at_sizes("agents clean", lambda n: agents("clean", history(n)), 2, "attempts on record")

    with Busy() as service:
        line = f"attribute --api-url {service.url} --repo a/b --run 1 --workflow d/workflow-0000"
        token = ["env", f"GITHUB_TOKEN={TOKENS['owner']}", "no_proxy=127.0.0.1"]

        def attribute(size):
            fresh_store(tree(1))
            return agents(f"{line} --issue {size}", tree(1), *token)

        yield at_sizes("agents attribute", attribute, 300, "comments", repeats=1)
