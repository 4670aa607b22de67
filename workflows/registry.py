"""The steps that a manifest may name, and how one is called."""

import inspect
import runpy
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from difflib import get_close_matches
from importlib import import_module
from typing import Any, TypeVar, get_type_hints

import msgspec

from ..ledger.files import PathLike
from ..runners.documents import read_document
from ..verify.errors import BadInput, StepsealError
from ..verify.userfiles import as_text

Observed = dict[str, Any]
StepFunction = Callable[..., Mapping[str, Any] | None]
F = TypeVar("F", bound=StepFunction)

_BUILT_IN = ("analysis", "assistants", "bringup", "codebase", "environments", "outside", "package")
_steps: dict[str, StepFunction] = {}


class Skip(Exception):
    """Raised by a step that cannot run on this machine. The case is skipped, not passed."""


class BadStepInput(Exception):
    """An input that is missing or wrong: the manifest's fault, and never a refusal."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def workflow_step(*names: str) -> Callable[[F], F]:
    """Register `function(case, **inputs)` under `names`, or else under its own name.

    Its parameters are its inputs, checked against their annotations. It returns what it observed.
    """
    if not all(type(name) is str for name in names):
        raise BadInput("bad-step", "write @workflow_step(), with its brackets")

    def register(function: F) -> F:
        if not function.__module__.startswith(f"{__package__}."):
            known_steps()
        for name in names or [function.__name__]:
            if name in _steps and _steps[name].__module__.startswith(f"{__package__}."):
                raise BadInput("step-taken", f"{name} is a built-in step. Choose another name.")
            _steps[name] = function
        return function

    return register


def known_steps() -> dict[str, StepFunction]:
    for module in _BUILT_IN:
        import_module(f".steps.{module}", __package__)
    return _steps


def load_steps(path: PathLike) -> bytes:
    """Run a Python file that registers steps, and return its source."""
    as_text(source := read_document(path), str(path))
    try:
        with redirect_stdout(sys.stderr):
            runpy.run_path(str(path))
    except StepsealError:
        raise
    except (Exception, SystemExit) as error:
        raise BadInput("bad-steps", f"{path}: {type(error).__name__}: {error}") from None
    return source


def suggestion(word: str, words: Mapping[str, object]) -> str:
    return "".join(f". Did you mean {near}?" for near in get_close_matches(word, words, 1, 0.8))


def bind(function: StepFunction, shared: Mapping[str, Any], own: Mapping[str, Any]) -> Observed:
    """The arguments of a step. A parameter such as `as_` takes the input `as`."""
    given, hints = {**shared, **own}, get_type_hints(function)
    parameters = list(inspect.signature(function).parameters.values())[1:]
    named = {p.name.removesuffix("_"): p for p in parameters if p.kind is not p.VAR_KEYWORD}
    takes_any = len(named) < len(parameters)
    for key in () if takes_any else own.keys() - named.keys():
        # The format lets a step ignore an input, but a misspelt one would change the case.
        if hint := suggestion(key, named):
            raise BadStepInput(key, f"there is no input {key}{hint}")
    arguments = {key: value for key, value in given.items() if takes_any and key not in named}
    for key, parameter in named.items():
        if key in given:
            try:
                arguments[parameter.name] = msgspec.convert(
                    given[key], hints.get(parameter.name, Any)
                )
            except msgspec.ValidationError as error:
                raise BadStepInput(key, str(error)) from None
        elif parameter.default is parameter.empty:
            raise BadStepInput(key, f"the input {key} is missing")
    return arguments
