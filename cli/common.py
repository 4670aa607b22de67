"""What every command is built from."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from . import console

if TYPE_CHECKING:
    from ..ledger.project import Project

Handler = Callable[..., int | None]
"""A command's function returns its exit status, or None for 0."""

PATH = click.Path(readable=False)
"""Any path, with file-name completion. The library says what is wrong with it."""


class Command(click.Command):
    """Options of `nargs=1, multiple=True` whose metavar ends in `...` take several values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        greedy = {
            o
            for p in self.params
            if (p.metavar or "").endswith("...")
            for o in p.opts
            if o[0] == "-"
        }
        valued = {
            o for p in self.params if isinstance(p, click.Option) and not p.is_flag for o in p.opts
        }
        # click lets the last one win, and a second `--require` would silently drop the first.
        single = {o: p for p in self.params if not p.multiple for o in p.opts if o in valued}
        given: set[click.Parameter] = set()
        spread: list[str] = []
        repeating, is_value = None, False
        for at, word in enumerate(args):
            if is_value:
                is_value = False
            elif word.startswith("-") and word != "--":
                repeating, is_value = word if word in greedy else None, word in valued
                if option := single.get(word.partition("=")[0]):
                    if option in given and not ctx.resilient_parsing:
                        raise click.UsageError(f"Give {option.opts[-1]} only once.", ctx)
                    given.add(option)
            elif word == "--" or not (repeating or ctx.allow_interspersed_args):
                spread += args[at:]
                break
            elif repeating:
                spread.append(repeating)
            spread.append(word)
        return super().parse_args(ctx, spread)


def _epilog(example: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in example.splitlines())


def command(
    name: str,
    example: str,
    parent: click.Group | None = None,
    *,
    json: bool = True,
    **settings: Any,
) -> Callable[[Handler], click.Command]:
    """A command with an example and `--json`, which `console.emit` obeys."""

    def build(handler: Handler) -> click.Command:
        made = click.command(name, cls=Command, epilog=_epilog(example), context_settings=settings)(
            handler
        )
        if json:
            text = "Print one JSON object."
            made.params.append(
                click.Option(["--json"], is_flag=True, expose_value=False, help=text)
            )
        if parent is not None:
            parent.add_command(made)
        return made

    return build


def group(name: str, text: str, example: str) -> click.Group:
    return click.Group(name, help=text, epilog=_epilog(example))


def open_project(*, create: bool = False) -> "Project":
    """The project here, closed when the command ends. Commands that write pass `create`."""
    from ..ledger import sharing
    from ..ledger.project import Project

    sharing.may_fork = True
    return click.get_current_context().with_resource(Project.find(create=create, tell=console.tell))


key_option = click.option(
    "--key", "keys", multiple=True, metavar="KEY", type=PATH,
    help="Trust this signer: an ssh-ed25519 line, its SHA256: fingerprint, or a file of them.",
)  # fmt: skip
