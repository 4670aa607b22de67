"""The tasks of a map, which sit in its step's stream, and what follows from them."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import UNSET

from .. import values
from ..digests import FileDigest, Size
from ..errors import Malformed, Problem
from ..events import Body, Data, Ref, Stream
from ..evidence import Evidence
from .lineage import step_of


class Attempt(Data, gc=False):
    """`lost` is a worker that went away with the task, whether or not it had begun or ended."""

    outcome: Literal["returned", "raised", "lost"]
    reported_by: str
    seconds: float | None = None


class Task(Data, gc=False):
    """One item's result. A task that has files is a `step` too."""

    index: Size
    status: Literal["succeeded", "failed"]
    attempts: list[Attempt]
    step: Ref | None = None


class TaskValues(Data):
    """One item of the JSON list that `TasksSettled.values` names."""

    index: Size
    item: Any
    result: Any = UNSET
    errors: list[str] = []


class TasksPlanned(Body):
    TYPE = "task.planned"

    function: str
    count: Size
    retries: Size = 0


class TasksSettled(Body):
    TYPE = "task.settled"

    tasks: list[Task]
    values: FileDigest

    def needs(self) -> Iterable[Ref]:
        return [task.step for task in self.tasks if task.step]

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [(f"tasks from {self.tasks[0].index}" if self.tasks else "tasks", self.values)]


def read_tasks(stream: Stream) -> list[Task]:
    """The tasks that have a result, in the order of their items."""
    tasks = [task for batch in stream.all(TasksSettled) for task in batch.tasks]
    return sorted(tasks, key=lambda task: task.index)


def status_of(attempts: list[Attempt], step_status: str | None) -> Literal["succeeded", "failed"]:
    returned = bool(attempts) and attempts[-1].outcome == "returned"
    return "succeeded" if returned and step_status in (None, "succeeded") else "failed"


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    step, plans, where = step_of(stream, evidence), stream.all(TasksPlanned), stream.label
    first = next((body for body in stream.bodies() if body.TYPE.startswith("task.")), None)
    if step is None or step.started.kind != "map" or len(plans) != 1 or first is not plans[0]:
        yield Problem("C7", "map-malformed", where, "a map is a step that plans once, first")
        return
    plan, tasks = plans[0], read_tasks(stream)
    indexes = {task.index for task in tasks}
    if len(indexes) != len(tasks) or max(indexes, default=-1) >= plan.count:
        yield Problem("C7", "task-repeated", where, "a task has two results, or was never planned")
    if wrong := [task.index for task in tasks if not _follows(task, plan, evidence)]:
        message = f"the result of task {wrong[0]} does not follow from its attempts"
        yield Problem("C7", "task-wrong-result", where, message)
    if not all(_values_agree(batch, evidence) for batch in stream.all(TasksSettled)):
        message = "the items, results and errors that it holds are not those of its attempts"
        yield Problem("C7", "task-wrong-values", where, message)
    owned = [found[0].key for task in tasks if task.step and (found := evidence.find(task.step))]
    if len({stream.key, *owned}) != len(owned) + 1:
        yield Problem("C7", "task-repeated", where, "a task's step is not its own")
    passed = sum(task.status == "succeeded" for task in tasks)
    if step.status == "succeeded" and passed != plan.count:
        message = f"it claims success, but {passed:,} of its {plan.count:,} tasks succeeded"
        yield Problem("C7", "map-wrong-result", where, message)


def _follows(task: Task, plan: TasksPlanned, evidence: Evidence) -> bool:
    outcomes = [attempt.outcome for attempt in task.attempts]
    if not outcomes or "returned" in outcomes[:-1] or outcomes[:-1].count("raised") > plan.retries:
        return False
    if task.step is None:
        return task.status == status_of(task.attempts, None)
    found = evidence.find(task.step)
    step = step_of(found[0], evidence) if found else None
    if step is None or step.started.kind != "task" or step.finished is None:
        return False
    # The step can be exported alone, so it must not pass where the task did not.
    said = step.status, step.finished.reported_by
    derived = status_of(task.attempts, step.status), task.attempts[-1].reported_by
    return said == derived and task.status == step.status


def _values_agree(batch: TasksSettled, evidence: Evidence) -> bool:
    """Values that were left out state nothing, and no status is derived from them."""
    try:
        stated = evidence.derived(batch.values, _outline, batch.values, evidence)
    except Malformed:
        return False
    outcomes = [(task.index, [each.outcome for each in task.attempts]) for task in batch.tasks]
    # Only the loss that Dask gave up on has an error.
    return stated is None or stated == [
        (index, tried[-1:] == ["returned"], tried.count("raised") + (tried[-1:] == ["lost"]))
        for index, tried in outcomes
    ]


def _outline(digest: str, evidence: Evidence) -> list[tuple[int, bool, int]] | None:
    """Each task's index, whether it has a result, and how many errors."""
    if (data := evidence.read(digest)) is None:
        return None
    entries = values.decode(data, list[TaskValues])
    return [(each.index, each.result is not UNSET, len(each.errors)) for each in entries]
