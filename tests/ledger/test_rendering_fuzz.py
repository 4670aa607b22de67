"""Whatever was recorded, the report and each format can be written, and text stays text."""

import json
import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stepseal.ledger.formats import intoto, prov, rocrate
from stepseal.ledger.report import render_report, standalone
from stepseal.verify.claims.steps import Log, Metric, Output, StepFinished, StepStarted, StepWrote
from stepseal.verify.events import Artifact
from stepseal.verify.names import is_valid, recordable
from stepseal.verify.values import tag

PIECES = ["<x>", '"', "'", ",", "\t", "\n", "\r", "&", "%", "#", " ", "a", "1", "\udcff", "\u2028"]
texts = (st.lists(st.sampled_from(PIECES)).map("".join) | st.text(max_size=9)).map(recordable)
contents = st.binary() | texts.map(str.encode)
paths = st.tuples(texts, st.sampled_from([".csv", ".tsv", ".svg", ".md"])).map("".join)
values = st.floats() | st.integers() | texts | st.lists(st.floats(), max_size=2)
logged = st.lists(st.tuples(values, st.none() | st.integers(-(2**53) + 1, 2**53 - 1)), max_size=4)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=texts, path=paths.filter(is_valid), content=contents, logged=logged)
def test_any_step_can_be_shown_and_exported(project, name, path, content, logged):
    ledger = project.ledger
    file = Artifact(path, ledger.content.put(content), len(content), kept=True)
    events = ledger.append([
        StepStarted(name, "command", [name, path], variables={name: name}, code=file.digest),
        *(Metric(name, tag(value), at) for value, at in logged),
        StepWrote([Output.of(file, "declared")]),
        StepFinished("succeeded", "traced", 0, logs={"output": Log(file.digest, file.size)}),
    ])  # fmt: skip
    shown = standalone.of_project(project, [], [events[0].stream])
    page = render_report(shown).decode()
    assert "<x>" not in page and not re.search(r'points="[^"]*(nan|inf)', page)

    (line,) = b"".join(intoto.texts(shown.evidence)).splitlines()
    assert json.loads(line)["subject"][0]["name"] == path
    (entity,) = json.loads(b"".join(prov.texts(shown.evidence)))["entity"].values()
    assert entity["prov:label"] == path
    ids = [each["@id"] for each in json.loads(rocrate.render_crate(shown.evidence, []))["@graph"]]
    assert len(set(ids)) == len(ids) and all(re.fullmatch(r"#?[\w%./:~-]+", i, re.A) for i in ids)
