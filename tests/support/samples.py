"""Small recorded projects, and a way to ask what `verify` objects to."""

import tarfile
from pathlib import Path

import stepseal
from stepseal.verify.keys import ssh_line

RAW = "".join(f"row {number},{number * number}\n" for number in range(12))


def shell(script, inputs=(), outputs=(), **options):
    """Record a shell script in the project around the working folder."""
    return stepseal.run(
        ["sh", "-c", script], inputs=inputs, outputs=outputs, attached=False, **options
    )


def pipeline():
    """raw.csv -> clean.csv -> fig.svg, with an unrelated step between the two."""
    Path("raw.csv").write_text(RAW)
    shell("sort -r raw.csv > clean.csv; echo cleaned", "raw.csv", "clean.csv", name="clean")
    shell("echo UNRELATED-OUTPUT > other.txt", "raw.csv", "other.txt", name="UNRELATED-STEP")
    shell("tr a-z A-Z < clean.csv > fig.svg", "clean.csv", "fig.svg", name="plot")


def reasons(bundle, *keys, **options):
    """Each problem as "CHECK code". A key may be a `SigningKey`."""
    lines = [ssh_line(key.signer) if hasattr(key, "signer") else key for key in keys]
    verdict = stepseal.verify_bundle(bundle, lines, **options)
    assert verdict.ok == (not verdict.problems) == (verdict.exit_status == 0)
    return {f"{problem.check} {problem.code}" for problem in verdict.problems}


def edges(step):
    return [item.path for item in step.inputs], [item.path for item in step.outputs]


def stored_bytes(store):
    return b"".join(path.read_bytes() for path in Path(store).rglob("*") if path.is_file())


def untar(path, folder):
    with tarfile.open(path) as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(folder)
