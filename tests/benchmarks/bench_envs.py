"""Environments, kernels and fetches."""

import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import stepseal
from harness import STEPSEAL, Row, Timing, at_sizes, call, medians, random_files, run
from stepseal.runners.environments import transactions
from stepseal.runners.kernels.kernel import Kernel
from stepseal.runners.kernels.snapshots import register_generation

sys.path.append(str(Path(__file__).parents[1] / "support"))

from packages import wheel
from science_services import serving


def rows(folder):
    for measure in (environments, generations, kernels, notebook, fetches):
        (place := folder / measure.__name__).mkdir()
        yield from measure(place)


def environments(folder):
    @cache
    def built(modules):
        here = folder / str(modules)
        wheel(here / "wheels", "1", files={f"many/m{n}.py": f"N = {n}\n" for n in range(modules)})
        (here / "spec.txt").write_text("--no-index\n-f wheels\ntiny\n")
        return here

    def apply(modules):
        return run([STEPSEAL, "env", "apply", "lab", "spec.txt", "--rebuild"], built(modules))

    def plan(lines):
        (built(1) / "long.txt").write_text("".join(f"package{n}>={n}\n" for n in range(lines)))
        return run([STEPSEAL, "env", "plan", "lab", "long.txt"], built(1))

    yield at_sizes("env apply", apply, 200, "modules", repeats=1)
    yield at_sizes("env plan", plan, 300, "requirements", repeats=1)
    inside, plain = medians(
        lambda: run([STEPSEAL, "run", "--no-trace", "--env", "lab", "--", "true"], built(2000)),
        lambda: run([STEPSEAL, "run", "--no-trace", "--", "true"], built(2000)),
        repeats=3,
    )
    added = 1000 * (inside.seconds - plain.seconds)
    yield Row("run --env: added to run", added, "ms", None, f"{inside.seconds:.3f} s in all")


def generations(folder):
    def tools_only(spec, prefix):
        os.makedirs(f"{prefix}/conda-meta")
        return spec.text

    @cache
    def having(count):
        (here := folder / str(count)).mkdir()
        (spec := here / "spec.yml").write_text("dependencies: [tool]\n")
        with stepseal.Project.at(here) as project:
            for _ in range(count + 2):
                planned = transactions.plan(project, "lab", spec, rebuild=True)
                transactions.apply(project, planned, builder=tools_only)
        return here

    for words in (["env", "list"], ["env", "rollback", "lab"]):
        yield at_sizes(
            " ".join(words[:2]), lambda n, words=words: run([STEPSEAL, *words], having(n)),
            5, "generations", repeats=1,
        )  # fmt: skip


def kernels(folder):
    def kernel(*words):
        return run([STEPSEAL, "kernel", *words], folder)

    def script(cells):
        (folder / "cells.py").write_text("".join(f"# %%\nx = {n}\n" for n in range(cells)))
        return kernel("run", "cells.py")

    def snapshot(earlier):
        if not (here := folder / str(earlier)).exists():
            here.mkdir()
            with stepseal.Project.at(here) as project:
                for _ in range(earlier):
                    register_generation(project)
        return run([STEPSEAL, "kernel", "snapshot"], here)

    def start(_):
        timing = kernel("start", "k")
        stops.append(kernel("stop", "k"))
        return timing

    def interrupt(_):
        code = "import time; open('began', 'w').close(); time.sleep(100)"
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([STEPSEAL, "kernel", "exec", "k", code], cwd=folder, **quiet) as cell:
            while not (folder / "began").exists() and cell.poll() is None:
                time.sleep(0.01)
            timing = kernel("interrupt", "k")
        (folder / "began").unlink()
        return timing

    def printing(lines):
        return kernel("exec", "k", f"for n in range({lines}): print(n)")

    stops = []
    yield at_sizes("kernel snapshot", snapshot, 30, "generations", repeats=1)
    yield at_sizes("kernel run", script, 10, "cells", repeats=1)
    yield at_sizes("kernel start", start, repeats=1)
    yield at_sizes("kernel stop", lambda _: stops.pop(0), repeats=1)
    kernel("start", "k")
    try:
        yield at_sizes("kernel exec", printing, 1000, "lines printed", repeats=1)
        yield at_sizes("kernel interrupt", interrupt, repeats=1)
        yield at_sizes("kernel list", lambda _: kernel("list"), repeats=1)
    finally:
        kernel("stop", "k")
    random_files(folder / "data", 10_000, 16)
    with stepseal.Project.at(folder) as project:
        for how, trace in (("strace", True), ("audit hook", False)):
            with Kernel.start(project, trace=trace) as started:
                (each,) = medians(lambda: call(lambda: started.run("x = 1").check()), repeats=9)
            work = f"one recorded cell among 10,000 files, {how}"
            yield Row(work, 1000 * each.seconds, "ms", None)


def notebook(folder):
    """In a process of its own, since a shell takes over the one that it starts in."""
    code = """if True:
        import sys, time, stepseal
        from IPython import InteractiveShell
        shell, began = InteractiveShell.instance(), time.perf_counter()
        stepseal.load_ipython_extension(shell)
        for n in range(int(sys.argv[1])):
            assert shell.run_cell(f"x = {n}").success
        ran = time.perf_counter()
        stepseal.unload_ipython_extension(shell)
        print(ran - began, time.perf_counter() - ran)
    """

    def load(cells):
        env = {**os.environ, "IPYTHONDIR": str(folder / "ipython")}
        said = subprocess.check_output([sys.executable, "-c", code, str(cells)], cwd=here, env=env)
        loading, unloading = (Timing(float(word)) for word in said.split())
        unloads.append(unloading)
        return loading

    unloads = []
    (here := folder / "project").mkdir()
    run([STEPSEAL, "init"], here)
    yield at_sizes("stepseal.load_ipython_extension", load, 20, "cells recorded", repeats=1)
    yield at_sizes("stepseal.unload_ipython_extension", lambda _: unloads.pop(), repeats=1)


def fetches(folder):
    def query(count):
        server.total = count
        asked = ["chembl", "x", "--limit", count, "--base-url", server.url]
        return run([STEPSEAL, "fetch", *asked, "-o", "hits.json"], folder)

    with serving() as server:
        yield at_sizes("fetch", query, 500, "records, in paced pages of 1,000", repeats=1)
        server.script = [(200, os.urandom(1 << 20) * 256, {})]
        timing = run([STEPSEAL, "fetch", f"{server.url}/big.bin"], folder)
        detail = f"{timing.peak_mib:.0f} MiB of memory"
        yield Row("download 256 MiB over loopback", 256 / timing.seconds, "MiB/s", None, detail)
