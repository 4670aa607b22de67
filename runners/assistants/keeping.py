"""What goes on record or to a model has the project's secrets masked, and a bounded size."""

from ...ledger.project import Project
from ...ledger.secrets import Redactor
from ...verify.claims.documents import bounded


def redactor_of(project: Project) -> Redactor:
    redactor = Redactor()
    redactor.learn_folder(project.root)
    return redactor


def keep(project: Project, text: str, what: str) -> str:
    """Store masked text as content, and return its digest."""
    return project.ledger.content.put(bounded(text.encode(), what))
