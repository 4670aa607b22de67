"""Baselines: named, versioned digests that may change only on the record."""

from collections.abc import Iterator

from ...errors import Problem
from ...events import Stream
from ...evidence import Evidence
from .diffs import check_diff
from .events import Approval, Entry, HistoryStated
from .history import History, Sealed, link


def stated_history(stated: HistoryStated, evidence: Evidence) -> History:
    found = [evidence.find(ref) for ref in stated.lines]
    history = History(stated.name)
    if not all(found):
        history.fail("history-cut", "a line of its history is not included")
    link(history, (each[1] for each in found if each))
    if not history.problems and sorted(head.id for head in history.heads) != stated.heads:
        history.fail("false-head", "its stated heads do not follow from its entries")
    return history


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    event, *others = stream.events
    if others or not isinstance(event.body, Entry | Approval | HistoryStated):
        message = "a baseline's event must be alone in its stream"
        yield Problem("C7", "baseline-misplaced", stream.label, message)
    elif isinstance(event.body, Entry):
        yield from check_diff(Sealed(event, event.body), evidence.read)[1]
    elif isinstance(event.body, HistoryStated):
        yield from stated_history(event.body, evidence).faults()
