import gzip
import json
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlencode

import pytest
import stepseal
from forging import Forgery, members_of
from hypothesis import given
from hypothesis import strategies as st
from science_services import serving
from stepseal.runners.fetch import client, fetching
from stepseal.runners.fetch.services import SERVICES
from stepseal.runners.fetch.transport import Reply
from stepseal.verify.claims.fetches import LARGEST_RESPONSE, paging, records

ACCESSION = "results.[].primaryAccession"


@pytest.fixture
def server():
    with serving() as running:
        yield running


@pytest.fixture
def waits():
    return []


@pytest.fixture
def ask(project, server, waits):
    def query(database="uniprot", text="insulin", **options):
        options = {"base_url": server.url, "sleep": waits.append, "output": "out.json", **options}
        return fetching.query(project, database, text, **options)

    return query


def problems(project, **what):
    stepseal.export(what.pop("paths", []), "out.zip", project=project, **what)
    return {problem.code for problem in stepseal.verify_bundle("out.zip").problems}


@pytest.mark.parametrize("database", SERVICES)
def test_every_page_is_followed_kept_and_derived_again(project, server, ask, database):
    server.total = 2 * SERVICES[database].page_size + 1
    fetched = ask(database, limit=5000)
    assert len({record.id for record in fetched.records}) == server.total
    assert not (
        fetched.more or fetched.evidence.missing_required or fetched.evidence.missing_expected
    )
    assert list(json.loads(Path("out.json").read_text())[0]) == [
        "id",
        "title",
        "url",
        "type",
        "attributes",
    ]
    hashes = [sha256(body).hexdigest() for body in server.bodies]
    assert [each.sha256 for each in fetched.evidence.responses] == hashes
    assert problems(project, paths="out.json") == set()
    assert set(server.bodies) <= set(members_of("out.zip").values())

    server.requests.clear()
    cut = ask(database, limit=2)
    assert (len(cut.records), cut.more) == (2, True)
    assert len(server.requests) == (2 if database == "clinvar" else 1)

    server.total = 0
    empty = ask(database)
    assert (empty.step.status, empty.records, empty.evidence.missing_required) == (
        "succeeded",
        [],
        [],
    )


@pytest.mark.parametrize("database", SERVICES)
def test_a_page_that_is_not_the_service_is_an_outage(project, server, ask, database):
    Path("out.json").write_text("earlier")
    server.script = [(200, b"<html>Down for maintenance</html>", {})]
    fetched = ask(database)
    assert len(fetched.evidence.missing_required) == 1
    assert Path("out.json").read_text() == "earlier"
    assert problems(project, steps=fetched.step.stream.id) == {"source-drifted", "step-failed"}


def test_drift_is_reported_and_records_without_an_id_are_dropped(server, ask):
    body = json.dumps(
        {"results": [{"primaryAccession": None, "organism": {"scientificName": "x"}}]}
    )
    drift = fetching.check_drift("uniprot", body.encode())
    assert drift.missing_required == [ACCESSION]
    assert drift.missing_expected == [
        "results.[].proteinDescription.recommendedName.fullName.value"
    ]
    server.script = [(200, {"results": [{"primaryAccession": "P1"}, {}]}, {})]
    degraded = ask()
    assert (degraded.step.status, degraded.evidence.count) == ("succeeded", 1)
    assert len(degraded.evidence.missing_expected) == 2
    server.total, server.script = 900, [None, (200, {"moved": []}, {})]
    assert ask(limit=900).evidence.missing_required == [ACCESSION]


def test_passing_faults_are_retried_after_the_wait_that_was_asked_for(server, ask, waits):
    server.script = [
        (429, {"error": "slow down"}, {"Retry-After": "40.5"}),
        (503, b"", {}),
        (200, b"[", {"Content-Length": 500}),
    ]
    assert len(ask("ensembl").evidence.responses) == 1
    assert [wait for wait in waits if wait >= 1] == [40.5, 2, 4]


@pytest.mark.parametrize(
    ("database", "script", "code", "cause"),
    [
        ("uniprot", [(400, {"messages": ["no such field"]}, {})], "fetch-refused", "no such field"),
        ("chembl", [(500, b"", {})] * 5, "fetch-failed", "5 times, last with HTTP 500"),
        (
            "openalex",
            [(403, b"", {}), (429, b"", {"Retry-After": 9000})],
            "rate-limited",
            "9,000 s",
        ),
        ("pubchem", [(404, b"<h1>Gone</h1>", {})], "fetch-refused", "HTTP 404"),
        (
            "clinvar",
            [(200, {"esearchresult": {"ERROR": "Bad term"}}, {})],
            "fetch-refused",
            "Bad term",
        ),
        (
            "pdb",
            [(200, {"total_count": 9, "result_set": []}, {})] * 3,
            "fetch-failed",
            "nothing new",
        ),
        ("uniprot", [(302, b"", {"Location": "/again"})] * 11, "fetch-refused", "without end"),
        (
            "uniprot",
            [(200, {"results": []}, {"Link": '<//[>; rel="next"'})],
            "fetch-failed",
            "no cursor",
        ),
        ("uniprot", [(302, b"", {"Location": "file:///x"})], "unsafe-redirect", "not HTTPS"),
    ],
)
def test_a_failed_fetch_is_on_record_and_writes_nothing(
    project, server, ask, database, script, code, cause
):
    server.script = list(script)
    with pytest.raises(stepseal.Refusal, match=cause) as caught:
        ask(database)
    assert (caught.value.code, len(server.requests)) == (code, len(script))
    assert project.ledger.streams("step")[-1].events[-1].body.status == "failed"
    assert not Path("out.json").exists()


def test_requests_are_paced_across_fetches_and_slow_down_on_a_warning(
    server, ask, waits, monkeypatch
):
    monkeypatch.setattr("time.time", lambda: 2e9)
    ask("arxiv")
    ask("arxiv")
    found = {"PropertyTable": {"Properties": [{"CID": 1}]}}
    server.script = [(200, found, {"X-Throttling-Control": "Request Count status: Red (80%)"})]
    ask("pubchem")
    ask("pubchem")
    assert waits == [3, 5]


def test_a_query_stays_text(server, ask):
    ask("uniprot", "a&size=1 #é", filters={"organism_id": "9606"})
    ask("ensembl", "../x?y", filters={"species": "mus_musculus"})
    assert server.requests[0][1]["query"] == "(a&size=1 #é) AND (organism_id:9606)"
    assert server.requests[1][0] == "/xrefs/symbol/mus_musculus/..%2Fx%3Fy"


@given(st.text())
def test_values_are_encoded_as_urllib_does(text):
    assert paging._encoded({"q": text}) == urlencode({"q": text})


def test_a_key_goes_to_its_own_service_only_and_is_never_recorded(
    project, server, ask, monkeypatch
):
    monkeypatch.setenv("OPENALEX_API_KEY", "k3y-k3y-k3y")
    ask("openalex")
    assert "api_key" not in server.requests[0][1]
    sent = []
    ask(
        "openalex",
        base_url=None,
        transport=lambda u: sent.append(u) or Reply(200, b'{"results":[]}'),
    )
    assert sent[0].endswith("&api_key=k3y-k3y-k3y")
    server.script = [(200, b"data", {})]
    fetching.download(project, f"{server.url}/f?X-Amz-Signature=abc123&token=def456", "f")
    problems(project, everything=True)
    shipped = b"".join(members_of("out.zip").values())
    assert not [secret for secret in (b"k3y-k3y", b"abc123&", b"=def456") if secret in shipped]


def test_a_compressed_answer_is_marked_as_decoded(server, ask):
    body = b'{"results":[{"primaryAccession":"P01308"}]}'
    server.script = [(200, gzip.compress(body), {"Content-Encoding": "gzip"})]
    evidence = ask().evidence
    assert evidence.responses[0].hashed == "decoded_content"
    assert evidence.response_sha256 == sha256(body).hexdigest()


def test_a_download_replaces_its_file_only_when_whole_and_right(project, server, waits):
    def download(**options):
        return fetching.download(project, f"{server.url}/a", "a.bin", sleep=waits.append, **options)

    Path("a.bin").write_text("earlier")
    server.script = [(200, b"other", {})]
    with pytest.raises(stepseal.Refusal, match="Nothing was saved"):
        download(sha256="0" * 64)
    assert Path("a.bin").read_text() == "earlier"
    server.script = [
        (200, b"wh", {"Content-Length": 5}), (302, b"", {"Location": "/b"}), (200, b"whole", {}),
    ]  # fmt: skip
    response = download(sha256=sha256(b"whole").hexdigest()).evidence.response
    assert (Path("a.bin").read_text(), response.redirected_to) == ("whole", f"{server.url}/b")
    assert problems(project, paths="a.bin") == set()
    forgery = Forgery("out.zip")
    forgery.bodies("fetch.downloaded")[0]["response"]["sha256"] = "0" * 64
    verdict = stepseal.verify_bundle(forgery.write("forged.zip", project.ledger.key))
    assert [problem.code for problem in verdict.problems] == ["false-response"]


def test_a_fetch_that_misstates_its_responses_fails_claims(project, ask):
    ask()
    assert problems(project, paths="out.json", excluding="response-1") == {"response-absent"}
    assert problems(project, paths="out.json") == set()
    for code, lie in [
        ("false-records", {"count": 4}),
        ("false-drift", {"missing_expected": ["x"]}),
        ("false-response", {"response_sha256": "0" * 64}),
        ("false-request", {"limit": 2, "page_size": 2, "count": 2}),
        ("false-request", {"source": "https://rest.uniprot.org"}),
        ("false-request", {"responses": []}),
        ("false-request", {"query": "glucagon"}),
        ("false-request", {"filters": {"organism_id": "9606"}}),
        ("false-request", {"request_url": "https://rest.uniprot.org/"}),
        ("false-request", {"retrieved_at": "2001-01-01T00:00:00.000000Z"}),
        ("cannot-derive", {"normalization_version": 2}),
    ]:
        forgery = Forgery("out.zip")
        forgery.bodies("fetch.queried")[0].update(lie)
        verdict = stepseal.verify_bundle(forgery.write("forged.zip", project.ledger.key))
        assert code in {problem.code for problem in verdict.problems}, lie


def forged(project, lie):
    lie(forgery := Forgery("out.zip"))
    verdict = stepseal.verify_bundle(forgery.write("forged.zip", project.ledger.key))
    return {problem.code for problem in verdict.problems if problem.check[0] != "T"}


def test_pages_cannot_be_dropped_added_or_put_down_to_another_host(project, server, ask):
    server.total = 150
    ask("openalex", limit=1000, filters={"b": "1", "a": "2"})
    assert problems(project, paths="out.json") == set()

    def pages(forgery):
        return forgery.bodies("fetch.queried")[0]["responses"]

    for lie in (
        lambda f: pages(f).pop(),
        lambda f: pages(f).append(pages(f)[0]),
        lambda f: f.bodies("step.finished")[0].update(reported_by="api.openalex.org"),
    ):
        assert "false-request" in forged(project, lie)
    assert forged(project, lambda f: pages(f)[0].update(bytes=1 << 30)) == {"response-absent"}
    relabel = forged(project, lambda f: f.bodies("step.started")[0].update(kind="source"))
    assert relabel == {"fetch-malformed"}


def test_the_sha256_of_a_download_is_checked_at_any_size(project, server, monkeypatch):
    monkeypatch.setattr("stepseal.verify.claims.fetches.LARGEST_RESPONSE", 1)
    server.script = [(200, b"whole", {})]
    url = server.url.replace("//", "//me:secret@")
    fetching.download(project, f"{url}/a#access_token=abc123", "a.bin")
    assert problems(project, paths="a.bin") == set()
    assert b"=abc123" not in members_of("out.zip")["events.jsonl"]
    assert forged(
        project, lambda f: f.bodies("fetch.downloaded")[0]["response"].update(sha256="0" * 64)
    ) == {"false-response"}


def test_entries_without_an_id_are_drift_on_arxiv_too(server, ask):
    feed = b'<feed xmlns="http://www.w3.org/2005/Atom"><entry><id>x</id></entry></feed>'
    server.script = [(200, feed, {})]
    assert ask("arxiv").evidence.missing_required == ["feed.[].id"]


def test_a_response_or_query_over_its_limit_is_refused_quickly(alice, server):
    capped = f"ulimit -v 524288 -t 2; stepseal fetch pdb --base-url {server.url}"
    packed = gzip.compress(b" " * (LARGEST_RESPONSE + 1), 1)
    server.script = [(200, packed, {"Content-Encoding": "gzip"})]
    assert "over 32 MiB" in alice.sh(f"{capped} x", status=1).stderr
    assert "at most 8,000" in alice.sh(f"{capped} {'x' * 8001}", status=2).stderr


KEYS = [
    "results", "result", "uids", "uid", "id", "esearchresult", "idlist", "molecules", "1", "count",
    "ERROR", "meta", "next_cursor", "total_count", "result_set", "identifier", "9" * 5000,
]  # fmt: skip
DOCUMENTS = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(KEYS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
).map(lambda document: json.dumps(document).encode())
ATOM = [
    "<entry>",
    "</entry>",
    "<id>/abs/1</id>",
    "<id>/api/errors</id>",
    "<author><name/></author>",
]
FEEDS = st.lists(st.sampled_from(ATOM)).map(
    lambda parts: f'<feed xmlns="http://www.w3.org/2005/Atom">{"".join(parts)}</feed>'.encode()
)
HEADERS = st.dictionaries(
    st.sampled_from(["link", "retry-after", "x-ratelimit-reset", "x-ratelimit-remaining"]),
    st.text() | st.sampled_from(["0", "<?cursor=%ff>; rel=next", "1 Jan 99999 0:0", "9" * 400]),
)


@given(DOCUMENTS | FEEDS | st.binary(), HEADERS, st.text(min_size=1))
def test_any_response_gives_records_drift_or_a_refusal(body, headers, text):
    assert 0 <= client._asked_pause(headers) <= client.LONGEST_WAIT
    assert (client._retry_after(headers) or 0) >= 0
    for database in SERVICES:
        page = records.read_page(database, body)
        with suppress(stepseal.StepsealError):
            paging.check_query(query := paging.Query(database, text, {}, 10, 10))
            found = paging.gather(query, lambda _, page=page: (page, headers))
            assert len(json.loads(records.encode_records(found.records))) == len(found.records)
            assert found.records or found.drift.missing_required or page.hits == 0


@pytest.mark.parametrize("status", [204, 404, 500])
def test_an_error_page_is_no_result(project, server, ask, status):
    ask()
    server.script = [(200, b"page", {})]
    fetching.download(project, f"{server.url}/a", "a.bin")
    for path, response in [
        ("out.json", lambda f: f.bodies("fetch.queried")[0]["responses"][0]),
        ("a.bin", lambda f: f.bodies("fetch.downloaded")[0]["response"]),
    ]:
        assert problems(project, paths=path) == set()
        response(forgery := Forgery("out.zip"))["status"] = status
        verdict = stepseal.verify_bundle(forgery.write("forged.zip", project.ledger.key))
        assert [problem.code for problem in verdict.problems] == ["false-response"]


def test_a_secret_of_the_project_is_in_no_recorded_address_or_query(project, server, ask):
    secret = "Zq81LmXw7Tn4/Vb29+Kd="
    Path(".env").write_text(f"LAB_TOKEN={secret}\n")
    with pytest.raises(stepseal.Refusal, match=r"LAB_TOKEN.* is not sent"):
        ask(text=f"{'x' * 60} {secret}")
    assert server.requests == []
    server.script = [(200, b"page", {})]
    fetching.download(project, f"{server.url}/{secret}/a", "a.bin")
    assert problems(project, paths="a.bin") == set()
    assert secret[:10].encode() not in members_of("out.zip")["events.jsonl"]


def test_a_record_outlives_a_change_of_page_size(project, server, ask, monkeypatch):
    server.total = 5
    with monkeypatch.context() as earlier:
        earlier.setattr(SERVICES["chembl"], "page_size", 2)
        assert len(ask("chembl").evidence.responses) == 3
    assert problems(project, paths="out.json") == set()
    lie = forged(project, lambda f: f.bodies("fetch.queried")[0].update(page_size=3))
    assert lie == {"false-request"}


def test_the_spelling_of_records_is_fixed():
    record = records.Record("é", '"\n\x7f', "", "", {"n": [1, 1.0, 0.0001, 0.00001, 1e15, 1e16]})
    assert records.encode_records([record]).decode() == (
        '[\n{"id":"é","title":"\\"\\n\x7f","url":"","type":"","attributes":'
        '{"n":[1,1.0,0.0001,1e-05,1000000000000000.0,1e+16]}}\n]\n'
    )


def test_records_are_not_written_under_a_credentials_name(project, server, ask):
    with pytest.raises(stepseal.BadInput, match="credential file"):
        ask(output=".env")
    assert not server.requests and stepseal.audit(project=project).ok
