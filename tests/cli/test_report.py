import re
import zipfile
from pathlib import Path

import pytest
import stepseal
from browser import chromium, complaints, needs_browser, select, texts
from chains import record_chain
from forging import Forgery, members_of
from stepseal.ledger.report import render_report, sections, standalone
from stepseal.ledger.report.markup import Html, block, element, table
from stepseal.verify.claims.reproductions import Reproduction
from stepseal.verify.claims.steps import StepStarted
from stepseal.verify.errors import Refusal

MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(2)<script>"
CLOSERS = "</pre></title></svg></style><!-- <script>alert(3)</script> &amp; \u202egnp \x1b]0;x\x07"
SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30" onload="alert(4)">'
    '<script>alert(5)</script><text y="9">drawn</text></svg>'
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver


def page_of(project, *paths):
    return render_report(standalone.of_project(project, paths, [])).decode()


def two_steps(person):
    person.write("in.csv", "name,secret\nann,private-cell\n")
    person("run -n first -i in.csv -o mid.csv -- sh -c 'echo a,b > mid.csv; echo $((6*7))-logged'")
    person("run -n second -i mid.csv -o out.txt -- sh -c 'rev mid.csv > out.txt'")


@needs_browser
def test_hostile_names_logs_and_figures_stay_text(alice, browser):
    table_name, figure = f"{MARKUP}.csv", "a\nb\udcff<i>.svg"
    alice.write(table_name, f"<b>x</b>,y\n{CLOSERS},2\n")
    alice.write("drawing", SVG)
    alice.write("said", CLOSERS + "\n\x1b[31mred\x1b[0m\n")
    script = 'cat said; cp drawing "$0"'
    alice(
        "run -n", MARKUP, "-i", table_name, "-o", figure, "--", "sh", "-c", script, figure, CLOSERS
    )
    alice("export -o b.zip", figure)
    browser.get(alice.write("r.html", members_of(alice.folder / "b.zip")["report.html"]).as_uri())

    # An open dialog would make every call below raise.
    assert select(browser, "script, i, iframe, object, [onerror], [onload], td b, th b") == []
    assert complaints(browser) == []
    assert texts(browser, ".panel > summary > b") == [MARKUP]
    assert table_name in texts(browser, "td") and "<b>x</b>" in texts(browser, "th")
    assert table_name in texts(browser, ".graph title")
    spelled = CLOSERS.replace("\u202e", r"\u202e").replace("\x1b", r"\x1b").replace("\x07", r"\x07")
    assert f"{spelled}\nred" in texts(browser, "pre")
    assert [image.get_property("naturalWidth") for image in select(browser, "img")] == [40]
    assert "drawn" not in texts(browser, "text")
    assert select(browser, "nav")[0].value_of_css_property("position") == "sticky"


@needs_browser
def test_the_policy_stops_markup_that_got_past_escaping(project, browser):
    added = '<script>document.title = "ran"</script><img src="x.png"><p style="color:red">'
    page = page_of(project, record_chain(project, 1)).replace("<main>", "<main>" + added)
    Path("r.html").write_text(page, encoding="utf-8")
    browser.get(Path("r.html").resolve().as_uri())
    assert browser.title == "Evidence: round-0.csv"
    assert sum("Content Security Policy" in line for line in complaints(browser)) == 3


@needs_browser
def test_a_thousand_steps_are_all_there_and_a_box_opens_its_step(project, browser):
    shown = standalone.of_project(project, [record_chain(project, 1000)], [])
    browser.get(Path(standalone.write_report(shown, "r.html")).as_uri())
    assert len(texts(browser, ".panel")) == 1000 and select(browser, ".panel[open]") == []
    assert "of 1,000 nearest to the subjects" in texts(browser, "#lineage .note")[0]
    select(browser, ".graph .step")[1].click()
    assert texts(browser, ".panel[open] > summary > b") == ["round 998"]
    assert "finished round 998" in select(browser, ".panel[open]")[0].text
    select(browser, ".panel[open] td a")[0].click()
    assert texts(browser, ".panel[open] > summary > b") == ["round 997", "round 998"]
    assert complaints(browser) == []


def test_past_the_limit_the_page_stops_growing_and_keeps_the_failure(project):
    page = page_of(project, record_chain(project, 2000, failing=[3]))
    assert page.count('class="panel"') == 1000 and "1,000 more steps" in page
    assert "<b>round 3</b>" in page and "<b>round 4</b>" not in page
    assert "it failed (exit code 1)" in page.partition('id="lineage"')[0]
    assert set(re.findall(r'href="#(\w+)"', page)) <= set(re.findall(r' id="(\w+)"', page))
    assert len(page) < 3 << 20


def test_it_opens_with_what_a_stranger_needs_and_shows_only_what_is_shipped(alice):
    two_steps(alice)
    alice("run -n unrelated -o other.txt -- touch other.txt")
    alice("export out.txt -o all.zip")
    whole = members_of(alice.folder / "all.zip")["report.html"].decode()
    assert "private-cell" in whole and "42-logged" in whole and "unrelated" not in whole

    alice.write("in.csv", "edited")
    alice("waive out.txt -i in.csv --reason", "only a comment")
    told = alice.json("export out.txt -o b.zip --without in.csv --without .logs")
    page = members_of(alice.folder / "b.zip")["report.html"].decode()
    assert "private-cell" not in page and "42-logged" not in page
    top = page.partition('id="lineage"')[0]
    for words in (
        "This page proves nothing", f"stepseal verify BUNDLE --key {told['signers'][0]}", "out.txt",
        "the sender left it out", "its inputs were declared", "only a comment", "<td>in.csv</td>",
    ):  # fmt: skip
        assert words in top


def test_a_received_bundle_is_rendered_from_its_events_with_no_project(alice, bob):
    two_steps(alice)
    alice("export out.txt -o", bob.folder / "b.zip")
    assert bob.json("report b.zip")["output"] == str(bob.folder / "report.html")
    assert "<b>second</b>" in (bob.folder / "report.html").read_text()
    for narrowing in ("mid.csv", "--step first"):
        bob(f"report b.zip {narrowing}")
        page = (bob.folder / "report.html").read_text()
        assert "42-logged" in page and "<b>second</b>" not in page
    assert sorted(path.name for path in bob.folder.iterdir()) == ["b.zip", "report.html"]
    assert "no step in the bundle wrote" in bob("report b.zip absent", status=2).stderr

    zipfile.ZipFile(bob.folder / "b.zip").extractall(bob.folder / "open")
    for inside in ("open/report.html", "open/files/r.html"):
        assert "no longer verify" in bob(f"report open -o {inside}", status=1).stderr
    bob.write("open/files/out.txt", "altered")
    assert "does not verify" in bob("report open", status=1).stderr


def test_it_never_writes_over_other_work(alice):
    alice.write("report.html", "<h1>My paper</h1>")
    alice("add report.html")
    assert "no earlier report" in alice("report", status=1).stderr
    assert (alice.folder / "report.html").read_text() == "<h1>My paper</h1>"
    assert "folder that exists" in alice("report -o absent/r.html", status=2).stderr


def test_a_plot_keeps_its_spike_and_counts_what_it_cannot_draw(project):
    Path("data").touch()
    with stepseal.step("train", inputs=["data"]) as step:
        for n in range(5000):
            step.log("loss", 900.0 if n == 1234 else 1 / (n + 1))
        step.log("loss", float("nan"))
        step.log("seed", 2**70)
    page = page_of(project)
    (line,) = re.findall(r'<polyline points="([^"]*)"', page)
    heights = [point.split(",")[1] for point in line.split()]
    assert len(heights) < 500 and heights.count("12.0") == 1 and ">900</text>" in page
    assert "Not drawn: 1 value" in page and "<td>nan</td>" in page and str(2**70) in page


def test_tables_as_people_save_them_and_credentials(project):
    token = "ghp_" + "a1B2" * 9
    Path("data").touch()
    outputs = ["saved.csv", "long.tsv", "keys.csv", "odd.csv"]
    with stepseal.step("write", inputs=["data"], outputs=outputs):
        Path("saved.csv").write_bytes('\ufeffcity,n\r\n"Köln, DE",1'.encode())
        Path("long.tsv").write_text("a\tb\n" + "1\t2\n" * 500_000)
        Path("keys.csv").write_text(f"user,token\nann,{token}\n")
        Path("odd.csv").write_bytes(bytes(range(256)))
    page = page_of(project)
    assert "<th>city</th><th>n</th>" in page and "<td>Köln, DE</td><td>1</td>" in page
    assert "Only the first rows" in page and len(page) < 50_000
    assert token not in page and "\0" not in page


def test_other_streams_get_their_section_or_else_a_table(project, monkeypatch):
    project.ledger.append([Reproduction("<again>", True, [], [], False)])

    def page_with(render):
        monkeypatch.setattr(sections, "_renderer", lambda kind: render)
        return page_of(project)

    assert "<td>reproduction.finished</td>" in page_with(None)
    assert "<p>of &lt;again&gt;</p>" in page_with(lambda s, _: element("p", f"of {s.name}"))
    broken = page_with(lambda stream, _: stream.events[9])
    assert "could not be summarised (IndexError" in broken and "reproduction.finished" in broken


def test_a_bundle_with_an_unknown_event_and_an_absent_producer_still_renders(project, bob):
    stepseal.export([record_chain(project, 3)], "b.zip")
    forgery = Forgery("b.zip")
    forgery.bodies("step.read")[2]["inputs"][1]["producers"][0]["event"] = "0" * 64
    forgery.events.append(forgery.events[-1] | {"type": "os.path", "stream": "f" * 32, "pos": 0})
    del forgery.events[-1]["id"]
    page = report_on(forgery, project, bob)
    assert "badge good" not in page and "which is not included" in summary_of(page)
    assert "1 absent event" in page and "a type that this version does not know" in page


def test_markup_escapes_all_but_what_is_marked_safe():
    assert element("a", "<", Html("<br>"), title='"') == '<a title="&quot;">&lt;<br></a>'
    assert block("\n<\r\n\x00") == "<pre>\n\n&lt;\n\\x00</pre>"
    assert "3 more not shown" in table(["n"], ([n] for n in range(5)), 2)


def summary_of(page):
    return page.partition('id="lineage"')[0]


def report_on(forgery, project, bob):
    bob("report", forgery.write(bob.folder / "b.zip", project.ledger.key))
    return (bob.folder / "report.html").read_text()


def test_a_signed_lie_is_not_shown_as_a_success(project, bob):
    stepseal.export([record_chain(project, 1)], "b.zip")
    assert "did not pass" not in report_on(Forgery("b.zip"), project, bob)

    forgery = Forgery("b.zip")
    forgery.bodies("step.finished")[0]["exit_code"] = 3
    page = report_on(forgery, project, bob)
    assert "it claims success, but its exit code is 3" in summary_of(page)
    assert "badge good" not in page and 'class="step failed"' in page

    forgery = Forgery("b.zip")
    forgery.subjects[0]["artifact"]["digest"] = "blake3:" + "0" * 64
    assert "did not record this content" in summary_of(report_on(forgery, project, bob))


@pytest.mark.needs("strace")
def test_the_summary_has_failed_records_and_the_signers_allowances(alice):
    alice("run -n dice -o roll -- sh -c 'date +%N > roll'")
    alice("reproduce roll", status=1)
    alice.write("tally", "0\n")
    alice("run -n lax --accept-exit 1 -- sh -c 'echo 1 >> tally; false'", status=1)
    alice("report")
    top = summary_of((alice.folder / "report.html").read_text())
    assert "What did not pass" in top and "counts exit code 1 as success" in top
    assert "something else may have written tally" in top


def test_the_secrets_of_the_env_file_are_not_shown(project):
    with stepseal.step("write", inputs=[], outputs=["settings.csv"]):
        Path("settings.csv").write_text("key,value\npassword,plain-words-1\n")
    assert "plain-words-1" in page_of(project)
    Path(".env").write_text("DB_PASSWORD=plain-words-1\n")
    assert "plain-words-1" not in page_of(project)

    project.ledger.append([StepStarted("login", "command", ["go", "plain-words-1"], detached=True)])
    with pytest.raises(Refusal, match=r"holds the value of \$\{DB_PASSWORD\}"):
        page_of(project)
    assert "settings.csv" in page_of(project, "settings.csv")


@pytest.mark.parametrize(
    ("saved", "shown"),
    [
        (b"x;y\r\n1,5;2,5\r\n", "<pre>\nx;y\n1,5;2,5"),
        (b"Results\ncity,n\nBonn,1\n", "<pre>\nResults\ncity,n"),
        (b"a,b\nrow name,1,2\n", "<pre>\na,b\nrow name,1,2"),
        ("a,b\n1,2\n".encode("utf-16"), "as UTF-16 and binary files do"),
    ],
)
def test_a_table_that_columns_would_misplace_gets_none(project, saved, shown):
    Path("t.csv").write_bytes(saved)
    stepseal.add(["t.csv"])
    assert shown in page_of(project)


def test_close_values_get_labels_that_differ(project):
    with stepseal.step("train", inputs=[], outputs=[]) as step:
        for value in (0.99999, 0.9999902):
            step.log("accuracy", value)
    assert {"0.99999", "0.9999901", "0.9999902"} <= set(
        re.findall(r">(\S+)</text>", page_of(project))
    )


def test_each_part_stops_at_its_limit(project):
    Path("out").mkdir()
    with stepseal.step("much", inputs=[], outputs=["out"]) as step:
        for n in range(30):
            Path(f"out/{n:02}.png").write_bytes(bytes([n]) * (1 << 19 if n else (3 << 20) + 1))
        for n in range(2 * 210):
            step.log(f"series {n // 2}", n)
    with project.ledger.writing():
        for n in range(210):
            project.ledger.append([Reproduction(f"again {n}", True, [], [], False)])
    page = page_of(project)
    previews = page.partition('id="previews"')[2].partition("</section>")[0]
    assert previews.count("<figure") == 24 and 7 << 20 < len(previews) < (8 << 20) + 9000
    assert "Too large" in previews.partition("</figure>")[0]
    assert page.count("<polyline") == 48 and "162 more plots" in page
    assert "10 more not shown" in page and "11 more records" in page
    assert summary_of(page).count(">again ") == 25
