"""Planning needs no engine, and nothing in a head or a work tree changes a plan."""

import json
import os
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from containers import Repo, policy, step, toml
from hypothesis import given
from hypothesis import strategies as st
from stepseal.runners.policies.planning import approvable, make_order, read_policy
from stepseal.runners.policies.repository import Repository
from stepseal.runners.queue.client import check_url, is_loopback
from stepseal.runners.queue.device import read_repositories
from stepseal.verify import values
from stepseal.verify.claims.policies.plans import Plan
from stepseal.verify.errors import BadInput, Refusal

GOOD = policy([step("unit", "make test")])


@pytest.fixture
def repo(alice):
    alice.variables |= {"DOCKER_HOST": f"unix://{alice.folder}/no-engine", "DOCKER_CONTEXT": ""}
    return Repo(alice).approve(GOOD)


def order(repo, head=None, mode="actions", path=None):
    repository = Repository(str(repo.path))
    return make_order(repository, mode, repo.base, head or repo.base, repo.sha256, path)


def test_a_head_that_edits_the_policy_changes_nothing(repo, alice):
    before = alice.json(f"actions plan {repo.arguments()}")
    head = repo.commit({".approved/actions.toml": toml(policy([step("unit", "true")]))})
    alice.sh(f"git replace {repo.base} {head}")
    after = alice.json(f"actions plan {repo.arguments(head)}")
    assert after | {"head": repo.base, "id": before["id"]} == before
    assert (after["head"], after["plan"]["steps"][0]["argv"][-1]) == (head, "make test")
    alice(f"export --step {after['id']} -o ../plan.zip")
    verdict = alice.json("verify ../plan.zip", status=4)
    assert [problem["code"] for problem in verdict["problems"]] == ["only-planned"]


def test_refusals_exit_1_and_mistakes_2(repo, alice):
    def code(line, status):
        return alice.json(line, status=status)["error"]["code"]

    right = repo.arguments()
    wrong = right.replace(repo.sha256, "0" * 64)
    assert code(f"actions plan {wrong}", 1) == "policy-not-approved"
    assert code(f"actions run {wrong} --trust-image", 1) == "policy-not-approved"
    assert code(f"actions run {right}", 1) == "image-not-trusted"
    assert code(f"actions run {right} --trust-image", 1) == "host-unfit"
    assert code(f"actions run {right} --trust-image --junit no/such.xml", 2) == "bad-output"
    os.mkfifo(alice.folder / "pipe")
    for outputs in ("--junit pipe", "--junit same --report ./same"):
        assert code(f"actions run {right} --trust-image {outputs}", 2) == "bad-output"
    assert code(f"checks plan {right}", 2) == "no-policy"
    assert not alice.json("actions doctor", status=1)["ok"]


def test_commits_are_full_ids_that_are_present(repo, alice):
    tag = alice.sh("git tag -a v1 -m v1; git rev-parse v1").stdout.strip()
    heads = {"HEAD": "full", repo.base[:12]: "full", "1" * 40: "fetch", tag: "not a commit"}
    for head, reason in heads.items():
        with pytest.raises(BadInput, match=reason):
            order(repo, head)


def test_planning_runs_no_hook_or_filter_and_fetches_nothing(repo, alice, bob):
    head = repo.commit({".gitattributes": "* filter=mark diff=mark\n"})
    mark = alice.write("../mark", f"#!/bin/sh\ntouch {alice.folder}/../ran\ncat\n")
    mark.chmod(0o755)
    keys = "core.fsmonitor core.pager filter.mark.smudge filter.mark.clean diff.mark.textconv"
    alice.sh("git config uploadpack.allowFilter true")
    alice.sh(f"git clone -qn --filter=blob:none file://$PWD {bob.folder}")
    alice.sh(f"for key in {keys}; do git config $key {mark}; done")
    alice.sh(f"for hook in post-checkout post-index-change; do cp {mark} .git/hooks/$hook; done")
    order(repo, head)
    assert not (alice.folder.parent / "ran").exists()
    packs, repo.path = sorted(os.listdir(bob.folder / ".git/objects/pack")), bob.folder
    with pytest.raises(BadInput):
        order(repo, head)
    assert sorted(os.listdir(bob.folder / ".git/objects/pack")) == packs


def with_step(**fields):
    return {"steps": [step("unit", "true") | fields]}


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"image": "python:3.12"}, "`image`"),
        ({"network": True}, "`network`"),
        ({"version": 2}, "$.version"),
        ({"arch": "riscv"}, "$.arch"),
        ({"steps": []}, "`steps`"),
        ({"checks": [step("a", "true")]}, "`checks`"),
        ({"steps": [step("a", "true")] * 2}, "`steps[1].id`"),
        ({"limits": {"cpus": 1}}, "`memory_mib`"),
        ({"limits": GOOD["limits"] | {"timeout_sec": 0}}, "$.limits.timeout_sec"),
        (with_step(cwd="a/../.."), "`steps[0].cwd`"),
        (with_step(cwd="/etc"), "`steps[0].cwd`"),
        (with_step(argv="make test"), "$.steps[0].argv"),
        (with_step(required=False), "`required`"),
        (with_step(env={"API_KEY": "hunter2"}), "`steps[0].env.API_KEY`"),
        (with_step(env={"PLAIN": "ghp_" + "a1" * 18}), "`steps[0].env.PLAIN`"),
        (with_step(argv=["login", "--password", "hunter2hunter2"]), "`steps[0].argv`"),
        (with_step(argv=["sh", "-c", "API_KEY=hunter2hunter2 make"]), "`steps[0].argv`"),
        (with_step(env={"A=B": "c"}), "`steps[0].env.A=B`"),
    ],
)
def test_a_bad_policy_names_its_key(alice, change, key):
    with pytest.raises(BadInput) as caught:
        order(Repo(alice).approve(GOOD | change))
    assert key in caught.value.message and "hunter2" not in caught.value.message


def test_a_policy_may_not_hold_a_secret_of_the_host(repo, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "correct-horse")
    repo.approve(toml(GOOD).encode() + b"# correct-horse\n")
    with pytest.raises(BadInput, match="DEPLOY_TOKEN"):
        order(repo)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * 65537, "limit of 65,536 bytes"),
        ("a." * 30_000 + "a = 1", "limit of 32 parts"),
        ('"\\"" . ' * 9000 + "a = 1", "limit of 32 parts"),
        (toml(policy([step(f"s{n}", "true") for n in range(101)])), "length <= 100"),
        (toml(policy([step("a", "b"), step("c", "d")], log_bytes=33 << 20)), "67,108,864 bytes"),
    ],
    ids=range(5),
)
def test_a_policy_past_a_limit_is_refused_quickly(repo, alice, text, words):
    repo.approve(text.encode())
    script = f"ulimit -v 524288 -t 2; stepseal actions plan {repo.arguments()}"
    assert words in alice.sh(script, status=2).stderr


def test_an_endless_policy_file_is_refused(repo, alice):
    script = "ulimit -v 524288 -t 2; stepseal actions doctor --policy /dev/zero"
    assert "limit of 65,536 bytes" in alice.sh(script, status=2).stderr


def commit_of(repo, rows, depth=0):
    """A commit that `git add` would not make. Each level of depth names the one below 10 times."""
    sh = repo.person.sh
    blob = sh("git hash-object -w --stdin </dev/null").stdout.strip()
    tree = sh("git mktree", input="".join(f"{m} blob {blob}\t{n}\n" for m, n in rows)).stdout
    for _ in range(depth):
        listing = "".join(f"040000 tree {tree.strip()}\t{n}\n" for n in range(10))
        tree = sh("git mktree", input=listing).stdout
    return sh(f"git commit-tree -m odd {tree}").stdout.strip()


def test_a_commit_that_lists_a_billion_files_is_refused_quickly(repo, alice):
    head = commit_of(repo, [(100644, f"f{n}") for n in range(100)], depth=7)
    code = "from stepseal.runners.policies.repository import Repository"
    script = f"ulimit -v 524288 -t 2; python -c \"{code}; Repository('.').entries('{head}')\""
    assert "limit of 33,554,432 bytes" in alice.sh(script, status=1).stderr


@pytest.mark.parametrize(
    "rows", [[(100644, "..")], [(100644, ".git")], [(100644, "a"), (100755, "a")], [(120000, "a")]]
)
def test_a_commit_that_has_no_one_snapshot_is_refused(repo, rows):
    with pytest.raises(Refusal, match="no checkout could"):
        Repository(str(repo.path)).entries(commit_of(repo, rows))


@st.composite
def edited(draw, text):
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(text)))
        odd = st.sampled_from(["\\u0000", "nan", "1e999", "..", "~", "[", "{", '"', "\n", "9" * 30])
        text = text[:at] + draw(odd | st.text(max_size=3)) + text[at + draw(st.integers(0, 3)) :]
    return text


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


FULL = policy([step("a", "b", cwd="src/x", env={"TZ": "UTC"}, weight=2)], mode="verify", pids=99)
MAPPED = '[a-r1]\npath = "absent/clone"\ntrusted_base = "a"\npolicy_sha256 = "b"\npolicy = "c/d"\n'


@given(
    st.tuples(st.just("p.toml"), edited(toml(FULL)))
    | st.tuples(st.just("p.json"), edited(json.dumps(FULL)))
)
def test_any_policy_file_gives_a_plan_or_a_reason(scratch, file):
    (path := scratch / file[0]).write_text(file[1])
    try:
        plan = approvable(read_policy(str(path)), "p")
    except BadInput as error:
        assert error.message.startswith((str(path), "p"))
    else:
        assert values.decode(values.encode(plan), Plan).digest == plan.digest


@given(edited(MAPPED))
def test_any_repositories_file_gives_a_reason(scratch, text):
    (path := scratch / "repos.toml").write_text(text)
    with pytest.raises(BadInput, match=r"repos\.toml"):
        read_repositories(str(path))


@given(edited("https://[::1]:8734") | edited("http://localhost:80"))
def test_an_address_is_plain_only_on_loopback(text):
    with suppress(BadInput, Refusal):
        address = urlsplit(check_url(text))
        assert address.scheme == "https" or is_loopback(address.hostname)


def test_the_two_policies_are_approved_apart(repo):
    repo.approve(policy([step("a", "true")], mode="verify"), ".tbench/actions.toml")
    assert order(repo, mode="verify", path="./.tbench/actions.toml").plan.mode == "verify"
    with pytest.raises(BadInput, match="`mode`"):
        order(repo, path=".tbench/actions.toml")
    repo.approve(policy([step("a", "true", required=False)], mode="verify"))
    with pytest.raises(BadInput, match="every commit would pass"):
        order(repo, mode="verify")


def test_a_policy_saved_on_windows_gives_the_same_plan(repo):
    clean = order(repo).plan
    repo.approve(b"\xef\xbb\xbf" + toml(GOOD).strip().replace("\n", "\r\n").encode())
    assert order(repo).plan == clean


def test_a_policys_changes_are_audited_as_a_baseline(repo, alice):
    alice.write(".approved/signers", f"alice {alice.key}\n")
    alice("baseline set actions .approved/actions.toml --version 1 --reason 'First approval'")
    reviewed = repo.commit()
    repo.approve(policy([step("unit", "make test")], timeout_sec=900))
    alice(f"baseline audit --since {reviewed}", status=1)
    alice("baseline set actions .approved/actions.toml --version 2 --reason 'Slower tests'")
    repo.commit()
    alice(f"baseline audit --since {reviewed}")
    assert "Slower tests" in alice("baseline log actions").stdout
    assert "timeout_sec" in alice("baseline diff actions").stdout
