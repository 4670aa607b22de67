"""Producers, freshness and waivers."""

import os
import shutil
import time
from pathlib import Path

import pytest
import stepseal
from forging import members_of
from samples import RAW, reasons, shell
from stepseal.ledger import scan
from stepseal.ledger.keys import signing_key
from stepseal.ledger.present import Workspace
from stepseal.ledger.status import impact, waive
from stepseal.verify.names import holders_of, is_within


def states():
    return {artifact.path: artifact.state for artifact in stepseal.status()}


def names(path):
    return [step.started.name for step in stepseal.why(path).steps]


@pytest.fixture
def chain(project):
    Path("raw").write_text(RAW)
    for source, target in (("raw", "a"), ("a", "b"), ("b", "c")):
        shell(
            f"grep row {source} > {target}; echo row {target} >> {target}",
            source,
            target,
            name=target,
        )
    return project


def test_an_edit_makes_the_chain_stale_and_undoing_it_makes_it_fresh(chain):
    Path("raw").write_text("edited")
    assert states() == dict.fromkeys("abc", "stale")
    assert stepseal.status("c")[0].reasons == ["raw was changed, by way of a -> b"]
    assert [step.started.name for step in impact(chain, "raw")] == ["a", "b", "c"]
    assert [step.started.name for step in impact(chain, "b")] == ["c"]
    Path("raw").write_text(RAW)
    os.utime("a")
    assert states() == dict.fromkeys("abc", "fresh")


def test_deleted_and_modified_files(chain):
    os.unlink("a")
    assert states() == {"a": "missing", "b": "fresh", "c": "fresh"}
    stepseal.restore("a")
    Path("b").write_text("by hand")
    assert states() == {"a": "fresh", "b": "modified", "c": "stale"}
    os.unlink("raw")
    assert stepseal.status("a")[0].reasons == ["raw is gone"]


def test_a_step_that_gives_the_same_bytes_again_leaves_the_rest_fresh(chain):
    Path("raw").write_text(RAW + "# a comment\n")
    shell("grep row raw > a; echo row a >> a", "raw", "a")
    assert states() == dict.fromkeys("abc", "fresh")


def test_a_waiver_covers_one_edit_and_one_result_and_travels(chain):
    Path("raw").write_text(RAW + "# a comment\n")
    with pytest.raises(stepseal.Refusal, match="Changed: raw"):
        waive(chain, "b", ["c"], "wrong file")
    waive(chain, "b", ["raw"], "only a comment")
    assert states() == {"a": "stale", "b": "fresh", "c": "fresh"}
    stepseal.export("c", "c.zip")
    verdict = stepseal.verify_bundle("c.zip")
    assert verdict.ok and [waiver.reason for waiver in verdict.waivers] == ["only a comment"]
    assert "a is stale" in stepseal.export("a", "a.zip").warnings[0]
    assert stepseal.verify_bundle("a.zip").waivers == []
    Path("raw").write_text("another edit")
    assert states() == dict.fromkeys("abc", "stale")


def test_a_round_trip_is_no_cycle(chain):
    shell("gzip -c a > a.gz", "a", "a.gz", name="pack")
    shell("gunzip -c a.gz > a", "a.gz", "a", name="unpack")
    Path("raw").write_text("edited")
    assert set(states().values()) == {"stale"}
    assert names("a") == ["a", "pack", "unpack"]


def test_producers_are_resolved_file_by_file(project):
    os.mkdir("results")
    shell("echo a > results/a; echo SIBLING > results/a2", outputs="results", name="first")
    time.sleep(0.03)
    shell("echo b > results/b", outputs="results", name="second")
    shell("cat results/a > one", "results/a", "one", name="one")
    shell("cat results/* > all", "results", "all", name="all")
    assert names("one") == ["first", "one"] and names("results/b") == ["second"]
    assert names("all") == ["first", "second", "all"]
    stepseal.export("one", "one.zip")
    members = members_of("one.zip")
    assert "files/results/a" in members and b"SIBLING\n" not in members.values()
    assert any(b'"a2"' in data for name, data in members.items() if name.startswith("objects/"))
    stepseal.export("results", "results.zip")
    assert reasons("one.zip") == reasons("results.zip") == set()
    assert stepseal.verify_bundle("results.zip").sources == []
    assert set(states().values()) == {"fresh"}


def test_a_folder_that_steps_filled_one_file_at_a_time(project):
    os.mkdir("figs")
    shell("echo a > figs/a", outputs="figs/a")
    shell("echo b > figs/b", outputs="figs/b")
    stepseal.export("figs", "figs.zip")
    assert stepseal.verify_bundle("figs.zip").steps == 2
    Path("figs/stray").write_text("x")
    with pytest.raises(stepseal.Refusal, match="figs/stray has no record"):
        stepseal.export("figs", "figs.zip")


def test_a_step_that_leaves_its_output_alone_does_not_claim_it(chain):
    time.sleep(0.03)
    shell("true", "raw", "c", name="up to date")
    stepseal.add(["c", "."])
    assert names("c") == ["a", "b", "c"]
    Path("c").write_text("forged by hand")
    time.sleep(0.03)
    shell("true", "raw", "c", name="launder")
    stepseal.export("c", "c.zip")
    assert "c" in [source.path for source in stepseal.verify_bundle("c.zip").sources]


def test_adding_a_failed_steps_output_does_not_clear_it(project):
    shell("echo x > out; exit 1", outputs="out")
    stepseal.add("out")
    stepseal.export("out", "out.zip")
    assert reasons("out.zip") == {"O3 step-failed"}


def test_copies_keep_their_lineage_unless_they_are_tiny(chain):
    shutil.copy("b", "copy")
    stepseal.export("copy", "copy.zip")
    assert stepseal.verify_bundle("copy.zip").notes == ["copy was recorded under another name."]
    shell("echo ok > tiny", outputs="tiny")
    Path("chance").write_text("ok\n")
    assert shell("cp chance out", "chance", "out").inputs[0].producers == []


def test_only_the_changed_file_of_many_is_hashed_again(project):
    os.mkdir("data")
    for number in range(100_000 if os.environ.get("SOAK") else 3000):
        Path(f"data/{number}").write_text(str(number))
    time.sleep(0.05)
    stepseal.add("data", keep=False)
    Path("data/1234").write_text("4321")
    workspace = Workspace(project)
    assert workspace.version("data").differences == ["data/1234 was changed"]
    assert workspace.scanner.hashed == 1


def test_an_edit_that_hides_behind_size_and_date_is_seen(chain):
    time.sleep(0.03)
    assert states()["a"] == "fresh"
    before = os.stat("raw")
    Path("raw").write_text(RAW.upper())
    os.utime("raw", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert states()["a"] == "stale"


def test_renaming_a_subfolder_is_a_change(project):
    os.makedirs("data/x")
    Path("data/x/f").write_text("f")
    time.sleep(0.03)
    assert shell("mv data/x data/y; touch out", "data", "out").finished.changed == ["data"]


def test_large_files_go_by_digest(project, monkeypatch, tmp_path):
    monkeypatch.setattr(scan, "KEPT_BY_DEFAULT", 1 << 20)
    monkeypatch.setattr("stepseal.ledger.export.shipment.KEPT_BY_DEFAULT", 1 << 20)
    told = []
    project.tell = told.append
    Path("big").write_bytes(os.urandom(2 << 20))
    step = shell("cat big big > bigger", "big", "bigger", project=project)
    assert (
        "big and 1 more is not kept" in told[0]
        and project.ledger.read(step.inputs[0].digest) is None
    )
    assert [each.reason for each in stepseal.export("bigger", "a.zip").omitted] == ["large"]
    assert stepseal.export("bigger", "b.zip", including="big").omitted == []
    assert reasons("a.zip") == reasons("b.zip") == set()
    stepseal.export("bigger", "c.zip", excluding="bigger")
    assert reasons("c.zip") == {"O4 content-absent"} and reasons("c.zip", files=".") == set()
    Path("big").write_text("another file")
    assert reasons("c.zip", files=".") == {"O4 file-differs"}
    assert reasons("a.zip", files=tmp_path) == {"O4 no-file-supplied"}


def test_the_whole_ledger_shows_every_run_and_judges_the_latest(chain):
    shell("echo bad > c; exit 1", "b", "c")
    stepseal.export([], "failed.zip", everything=True)
    assert reasons("failed.zip") == {"O3 step-failed"}
    shell("echo good > c", "b", "c")
    with stepseal.step("still running", "raw", "c"):
        result = stepseal.export([], "all.zip", everything=True)
    assert [subject.name for subject in result.subjects] == ["a", "b", "c"] and result.steps == 6
    assert reasons("all.zip") == set() and members_of("all.zip")["files/c"] == b"good\n"


@pytest.mark.parametrize("added", [False, True])
def test_a_step_that_copies_a_source_is_not_its_producer(project, added):
    os.mkdir("data")
    Path("data/raw").write_text(RAW)
    if added:
        stepseal.add("data/raw")
    shell("cp data/raw backup", "data", "backup", name="unrelated")
    shell("sort data/raw > out", "data/raw", "out", name="sort")
    assert "unrelated" not in names("out")


def test_deleting_a_remade_intermediate_does_not_make_the_rest_fresh(chain):
    shell("echo other > a", "raw", "a")
    os.unlink("a")
    assert states() == {"a": "missing", "b": "stale", "c": "stale"}


def test_a_subject_folder_is_delivered_and_compared_whole(project):
    os.mkdir("d")
    Path("d/removed").write_text("patient rows")
    shell("echo a > d/a; echo b > d/b; ln -s a d/link; rm d/removed", "d", "d")
    stepseal.export("d", "d.zip")
    stepseal.extract("d.zip", "x")
    assert sorted(os.listdir("x/d")) == ["a", "b", "link"]
    assert "files/d/removed" not in members_of("d.zip")
    Path("x/d/.DS_Store").write_text("litter")
    assert reasons("d.zip", files="x") == set()
    Path("x/d/added.whl").write_text("evil")
    os.unlink("x/d/b")
    os.unlink("x/d/link")
    os.symlink("/etc/passwd", "x/d/link")
    problems = stepseal.verify_bundle("d.zip", files="x").problems
    assert [(p.code, p.where) for p in problems] == [
        ("file-differs", f"d/{n}") for n in ("added.whl", "b", "link")
    ]


def test_a_path_that_turns_from_a_file_into_a_folder_and_back(project):
    shell("seq 100 > out", outputs="out")
    shell("rm out; mkdir out; seq 200 > out/x", outputs="out/x")
    stepseal.export("out", "folder.zip")
    assert "exporter's word" in stepseal.verify_bundle("folder.zip").notes[0]
    shell("sort out/x > t", "out/x", "t")
    shell("rm -r out; tac t > out", "t", "out")
    stepseal.export("out", "file.zip")
    assert stepseal.extract("file.zip", "x").renamed == {} and Path("x/out").is_file()


def test_a_result_that_was_moved_into_an_added_folder_keeps_its_step(chain):
    os.mkdir("paper")
    shutil.move("c", "paper/figure")
    stepseal.add("paper")
    assert names("paper") == ["a", "b", "c"]


def test_an_output_inside_an_input_folder_is_no_change_to_it(project):
    Path("data").mkdir()
    Path("data/in").write_text(RAW)
    shell("sort data/in > data/out", "data", "data/out")
    assert [found.state for found in stepseal.status()] == ["fresh"]
    Path("data/more").touch()
    assert [found.state for found in stepseal.status()] == ["stale"]


def test_a_look_moves_the_store_out_of_git_cleans_reach(alice):
    alice("run -n kept -o a -- touch a")
    alice.sh("git init -q; stepseal status; git clean -fdxq")
    assert alice.json("log")["steps"][0]["name"] == "kept"


def test_many_files_hashed_on_several_cores_give_the_same_listing(project, alice):
    for number in range(4100):
        alice.write(f"data/{number % 7}/{number}", str(number))
    alice.write("data/6/zz-key", signing_key().openssh())
    alice.write("data/6/zz-large", os.urandom(300_000))
    os.symlink("1", alice.folder / "data/6/zz-link")
    shared = alice.json("add --no-keep data")["outputs"][0]["digest"]
    assert stepseal.add(alice.folder / "data", keep=False).outputs[0].digest == shared


@pytest.fixture
def read_in_many_ways(project):
    Path("d/sub").mkdir(parents=True)
    Path("d/sub/f").write_text("An earlier version")
    stepseal.run(["true"], name="earlier", inputs="d")
    for path in ("d/sub/f", "copy"):
        Path(path).write_text(RAW)
    Path("d/other").write_text("Another file")
    stepseal.add("d")
    for name in ("d/sub/f", "d/sub", "d", ".", "copy", "d/other"):
        stepseal.run(["true"], name=name, inputs=name)
    return project


def test_export_names_the_steps_that_read_a_subject_and_stay_behind(read_in_many_ways):
    def left_out(*paths):
        return {label.split("'")[1] for label in stepseal.export(paths, None).readers_left_out}

    assert left_out("d/sub/f") == {"d/sub/f", "d/sub", "d", ".", "copy"}
    assert left_out("d/other") == {"d", ".", "d/other"}
    assert left_out("d/sub/f", "d/other") == left_out("d/sub/f") | left_out("d/other")


def test_impact_reaches_readers_of_any_version_above_and_below(read_in_many_ways):
    def reached(path):
        return {step.started.name for step in impact(read_in_many_ways, path)}

    assert reached("d/other") == {"d", ".", "d/other"}
    assert reached("d/sub") == {"earlier", "d/sub/f", "d/sub", "d", "."}


def test_a_paths_holders_are_all_that_it_is_within():
    paths = [".", "/", "~", "./~", "./~/a", "~/a", "~/a/b", "/a", "/a/b", "a", "ab", "a/b", "a/b/c"]
    for path in paths:
        assert sorted(holders_of(path)) == sorted(p for p in paths if is_within(path, p))
