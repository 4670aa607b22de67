"""Small manifests, and the claims of a bundle before and after a forgery."""

import json

import stepseal
from forging import Forgery
from stepseal.verify.digests import digest_of, hex_of

INVERSE = {"failure": "success", "permission_denied": "success"}


def manifest(*cases, **fields):
    numbered = [{"id": f"c{n}", "title": "A case", "outcome": "success"} | case
                for n, case in enumerate(cases)]  # fmt: skip
    return {
        "id": "mine", "version": "1", "title": "Mine", "summary": "Mine.",
        "steps": ["host_file_write"], "failure_conditions": ["It leaks"], "cases": numbered,
    } | fields  # fmt: skip


def write_manifest(folder, document, name="mine"):
    (folder / name).mkdir(parents=True, exist_ok=True)
    data = document if isinstance(document, bytes) else json.dumps(document, indent=1).encode()
    (folder / name / "workflow.json").write_bytes(data)
    return folder


def writing(path, outcome="success", /, **expect):
    return {"outcome": outcome, "inputs": {"host_file_write": {"path": path}}, "expect": expect}


def exported(project, name, **options):
    bundle = f"{project.root}-{name[:8]}.zip"
    stepseal.export([], bundle, steps=[name], project=project, **options)
    return bundle


def ledger_text(project):
    """The events, which nothing can erase."""
    return "\n".join(line for (line,) in project.ledger.db.rows("SELECT data FROM events"))


def codes(bundle):
    return {problem.code for problem in stepseal.verify_bundle(bundle).problems}


def forged(project, name, edit):
    """The verdict on a correctly signed bundle whose events went through `edit`."""
    bundle = exported(project, name)
    forgery = Forgery(bundle)
    edit(forgery)
    verdict = stepseal.verify_bundle(forgery.write(f"{bundle}.forged.zip", project.ledger.key))
    assert verdict.verdicts["intact"] and verdict.verdicts["trusted"], verdict.problems
    return verdict


def false_claims(project, name, edit):
    verdict = forged(project, name, edit)
    assert verdict.verdicts["claims"] is False
    return {problem.code for problem in verdict.problems if problem.check == "C7"}


def replace_content(forgery, body, field, edit):
    """Put what `edit` makes of a JSON attachment in its place."""
    document = json.loads(forgery.content.pop(f"objects/{hex_of(body[field])}"))
    edit(document)
    data = json.dumps(document).encode()
    body[field] = digest_of(data)
    forgery.content[f"objects/{hex_of(body[field])}"] = data
