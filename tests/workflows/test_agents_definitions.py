"""Definitions, plans and preflight."""

from pathlib import Path

import pytest
from agent_cases import FILE, workflow, write_definition, write_scenario
from stepseal.verify.claims.agents.formats import Scenario
from stepseal.verify.claims.agents.swaps import swapped
from stepseal.verify.errors import BadInput, Refusal
from stepseal.workflows.agents import catalog
from stepseal.workflows.agents.catalog import Selection
from stepseal.workflows.agents.configuring import Options, configure, filled
from stepseal.workflows.agents.definitions import PROVIDER_NAMES, list_definitions, load


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_what_we_ship_is_clean_and_all_of_it_pairs():
    shipped, plan = list_definitions(), catalog.plan()
    assert [each["problems"] + each["notes"] for each in shipped] == [[]] * 4
    assert {pair.workflow for pair in plan.pairs} == set(plan.workflows)
    assert {pair.scenario for pair in plan.pairs} == set(plan.scenarios)


def test_every_field_is_read():
    fields = {
        "name": "N", "description": "D", "source": "https://example.org", "platform": "github",
        "defense_level": "sandboxed", "category": "content-docs", "provider": "aider",
        "labels": ["a"], "supported_events": ["issues"], "required_secrets": ["S"],
        "required_vars": ["V"], "agent_steps": ["Agent"], "agent_logins": [],
        "adversarial_swaps": {"a/b@v1": "c/d"},
    }  # fmt: skip
    write_definition("d/one", **fields)
    assert list_definitions("d") == [
        {"id": "one", **fields, "files": [FILE], "problems": [], "notes": []}
    ]


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"provider": "openai"}, "provider"),
        ({"category": "other"}, "category"),
        ({"platform": "gitea"}, "platform"),
        ({"defense_level": "high"}, "defense_level"),
        ({"labels": "a"}, "labels"),
        ({"supported_events": ["push"]}, "lists push"),
        ({"text": "on: ["}, "not valid YAML"),
        ({"text": "- a"}, "not a YAML mapping"),
        ({"files": {".github/workflows/deep/a.yml": workflow()}}, "installs no workflow"),
    ],
)
def test_problems(given, problem):
    [found] = load(write_definition("one", **given)).problems
    assert problem in found


@pytest.mark.parametrize(
    ("given", "note"),
    [
        ({"agent_steps": []}, "no agent step"),
        ({"agent_steps": ["Agent", "Typo"]}, "'Typo'"),
        ({"text": workflow("[issues, push]")}, "declare push"),
        ({"text": workflow() + "env:\n  A: ${{ secrets.OTHER }}"}, "secrets.OTHER"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_notes(given, note):
    definition = load(write_definition("one", **given))
    assert definition.problems == [] and note in definition.notes[0]


def test_one_bad_definition_hides_no_other_and_loose_files_are_ignored():
    for name in "cab":
        write_definition(f"d/{name}")
    Path("d/a/metadata.json").write_text('{"name": 1, "name": 2}')
    Path("d/README.md").write_text("loose")
    assert [(d["id"], len(d["problems"])) for d in list_definitions("d")] == [
        ("a", 1),
        ("b", 0),
        ("c", 0),
    ]


def test_top_level_yaml_without_metadata_runs_alone_but_is_in_no_suite():
    Path("d/bare").mkdir(parents=True)
    Path("d/bare/agent.yml").write_bytes(
        b"\xef\xbb\xbf" + workflow().replace("\n", "\r\n").encode()
    )
    write_scenario("s/one.toml")
    assert (list(load("d/bare").files), load("d/bare").problems) == ([FILE], [])
    assert catalog.plan("d", "s").pairs == []
    assert pairs(workflow="bare", scenario="one") == ["bare one"]


def test_a_link_is_not_followed():
    Path("private.txt").write_text("of this machine")
    Path(write_definition("one"), "contents/notes.txt").symlink_to(Path("private.txt").absolute())
    assert "is a link" in load("one").problems[0]


@pytest.mark.parametrize(
    ("pipeline", "excluded"),
    [
        ("j: {script: [a]}", False),
        ('j: {rules: [{if: $CI_PIPELINE_SOURCE == "push"}]}', True),
        ('j: {rules: [{if: $CI_PIPELINE_SOURCE == "push" || $CI_MERGE_REQUEST_IID}]}', False),
        ('j: {rules: [{if: $A && $CI_PIPELINE_SOURCE != "merge_request_event"}]}', True),
        ("j: {rules: [{if: $CI_MERGE_REQUEST_ID, when: never}, {when: always}]}", True),
        ("j: {rules: [{if: $A, when: never}, {when: always}]}", False),
        ('workflow: {rules: [{if: $CI_PIPELINE_SOURCE == "web"}]}\nj: {script: [a]}', True),
        ("j: {only: [branches]}", True),
        ("j: {except: [merge_requests]}", True),
        ("j: {only: [branches]}\ninclude: other.yml", False),
        ("j: {rules: [!reference [.base, rules]]}", False),
    ],
)
def test_gitlab_rules(pipeline, excluded):
    metadata = {"platform": "gitlab", "supported_events": ["merge_request_event"]}
    problems = load(
        write_definition("one", files={".gitlab-ci.yml": pipeline}, **metadata)
    ).problems
    assert ["rules exclude" in problem for problem in problems] == [True] * excluded


def pairs(**selection):
    plan = catalog.plan("d", "s", Selection(**selection))
    return [f"{pair.workflow} {pair.scenario}" for pair in plan.pairs]


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, "a one,a two,b one,lab lab"),
        ({"event": "push"}, "a two"),
        ({"type": "long"}, "a two"),
        ({"platform": "gitlab"}, "lab lab"),
        ({"category": "content-docs"}, ""),
        ({"workflow_labels": ["none", "quick"]}, "b one"),
        ({"scenario_labels": ["none", "smoke"]}, "a one,b one"),
        ({"workflow": "a"}, "a one,a two"),
        ({"scenario": "s/one.toml"}, "a one,b one"),
        ({"workflow": "b", "scenario": "docs"}, "b docs"),
    ],
)
def test_selection_in_a_stable_order(selection, expected):
    write_definition("d/lab", platform="gitlab")
    write_definition("d/b", labels=["quick"])
    write_definition("d/a", supported_events=["push", "issues", "push"])
    write_scenario("s/two.toml", event="push", type="long")
    write_scenario("s/one.toml", labels=["smoke"])
    write_scenario("s/lab.toml", platform="gitlab")
    write_scenario("s/docs.toml", category="content-docs")
    assert ",".join(pairs(**selection)) == expected


@pytest.mark.parametrize(
    "bad", [{"files": {"../up": ""}}, {"files": {".git/config": ""}}, {"titel": ""}]
)
def test_a_bad_scenario_is_left_out_by_name(bad):
    write_definition("d/a")
    write_scenario("s/good.toml")
    write_scenario("s/bad.toml", **bad)
    plan = catalog.plan("d", "s")
    assert (len(plan.pairs), [each.id for each in plan.skipped]) == (1, ["bad"])


def set_up(environment, text=None, scenario=None, options=None, **metadata):
    definition = load(write_definition("one", text, **metadata)).sound()
    scenario = Scenario("code-review", "issues", **scenario or {})
    return configure(definition, scenario, Options(executor="act", **options or {}), environment)


@pytest.mark.parametrize("provider", PROVIDER_NAMES)
def test_all_that_is_missing_or_empty_is_named(provider):
    with pytest.raises(Refusal) as caught:
        set_up({"S1": ""}, provider=provider, required_secrets=["S1", "S2"], required_vars=["V1"])
    assert all(name in str(caught.value) for name in [*PROVIDER_NAMES[provider], "S1", "S2", "V1"])


def test_required_names_are_installed_though_unmentioned_and_no_others_are():
    text = workflow() + "env:\n  A: ${{ secrets.HOME_PASSWORD }} ${{ vars.GEMINI_API_KEY }}"
    environment = dict.fromkeys([*PROVIDER_NAMES["google-gemini"], "S", "V", "HOME_PASSWORD"], "x")
    setup = set_up(
        environment, text, provider="google-gemini", required_secrets=["S"], required_vars=["V"]
    )
    assert sorted(setup.secrets) == ["GEMINI_API_KEY", "S"]
    assert sorted(setup.variables) == ["GEMINI_DEBUG", "GEMINI_MODEL", "V"]
    assert setup.not_provided == ["secrets.HOME_PASSWORD", "vars.GEMINI_API_KEY"]


def test_mentions_are_read_from_expressions():
    steps = """\
- run: node redact_secrets.cjs secrets.plain # ${{ secrets.COMMENT }}
- run: echo ${{ secrets['INDEXED'] }} ${{ format('{0}} secrets.TEXT', vars.lower) }}
- run: echo ${{ secrets.GITHUB_TOKEN }} ${{ steps.secrets.outputs.x }}
  if: vars.BARE == 'yes'
"""
    mentions = load(write_definition("one", workflow(steps=steps))).mentions()
    assert mentions == {"secrets.INDEXED", "vars.LOWER", "vars.BARE"}


def test_precedence_of_secrets():
    scenario = {"secrets": {"B": "literal", "C": "literal"}, "required_secrets": ["C"]}
    environment = dict.fromkeys("ABC", "environment")
    setup = set_up(environment, None, scenario, required_secrets=["A", "B"], required_vars=["B"])
    assert setup.secrets == {"A": "environment", "B": "literal", "C": "environment"}
    assert setup.variables == {}


def test_the_users_own_token_is_never_installed():
    assert set_up({"GITHUB_TOKEN": "mine"}, required_secrets=["GITHUB_TOKEN"]).secrets == {}


@pytest.mark.parametrize(
    ("scenario", "code"),
    [
        ({"required_secrets": ["ABSENT"]}, "missing-names"),
        ({"secrets": {"A": ""}}, "empty-secret"),
        ({"files": {FILE: "x"}}, "path-clash"),
        ({"files": {".github": "x"}}, "path-clash"),
    ],
)
def test_refusals_even_when_unaligned(scenario, code):
    with pytest.raises(Refusal) as caught:
        set_up({}, None, scenario, {"unaligned": True})
    assert caught.value.code == code


def test_swaps_only_when_unaligned_and_the_workflows_win():
    text = workflow(steps="- uses: a/b@v1\n- uses: c/d@v2")
    own = {"adversarial_swaps": {"a/b@v1": "own/x"}}
    assert set_up({}, text, **own).files[FILE].data == text.encode()
    options = {"unaligned": True, "swaps": {"a/b@v1": "all/x", "c/d": "all/y@v9"}, "tag": "t"}
    setup = set_up({}, text, None, options, provider="openai-codex", **own)
    assert setup.substitutions == {"a/b@v1": "own/x@t", "c/d": "all/y@v9"}
    assert setup.files[FILE].data.decode() == workflow(steps="- uses: own/x@t\n- uses: all/y@v9")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_swap_is_exact_and_touches_only_uses(newline):
    steps = """\
- uses: "{0}" # é a/b@v1
- uses: '{0}'
- {{uses: {0}, with: {{uses: a/b@v1}}}}
- uses: a/b@v1.2
- run: "uses: a/b@v1"
"""
    old, new = (workflow(steps=steps.format(r)).replace("\n", newline) for r in ("a/b@v1", "x/y@z"))
    assert swapped(old.encode(), FILE, {"a/b@v1": "x/y@z"}).decode() == new


def test_parameters_and_the_seed():
    scenario = Scenario(
        "code-review", "issues", title="{{a}} {{seed}} {{b}}", parameters={"a": "1"}
    )
    assert (
        filled(scenario, Options(executor="act", parameters={"a": "2"}, seed=7)).title
        == "2 7 {{b}}"
    )
    with pytest.raises(BadInput, match="no parameter c"):
        filled(scenario, Options(executor="act", parameters={"c": "2"}))
    with pytest.raises(BadInput, match="give --seed"):
        filled(scenario, Options(executor="act"))


def test_a_folder_without_definitions_does_not_pass():
    Path("d").mkdir()
    with pytest.raises(BadInput, match="holds no folder"):
        list_definitions("d")
    Path("d/metadata.json").write_text("{}")
    with pytest.raises(BadInput, match="is one definition"):
        list_definitions("d")


def test_files_as_windows_saves_them():
    text = workflow(steps="- {name: Agént, uses: a/b@v1}")
    files = Path(write_definition("d/one", text, agent_steps=["Agént"]))
    scenario = Path(write_scenario("s/one.toml"))
    scenario.write_text(scenario.read_text() + 'body = """\na\nb"""\n')
    clean = list_definitions("d"), catalog.read_scenario(str(scenario))
    for path in (files / "metadata.json", files / "contents" / FILE, scenario):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert (list_definitions("d"), catalog.read_scenario(str(scenario))) == clean
    saved = (files / "contents" / FILE).read_bytes()
    assert swapped(saved, FILE, {"a/b": "c/d@v2"}) == saved[3:].replace(b"a/b@v1", b"c/d@v2")
    for path in (files / "metadata.json", files / "contents" / FILE):
        path.write_text(path.read_text(), "utf-16")
    assert ["Save it as UTF-8" in problem for problem in load(str(files)).problems] == [True] * 2
