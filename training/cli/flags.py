"""A declared option as the flag of a command."""

import inspect
from collections.abc import Callable
from typing import Annotated, TypeAlias

import typer

from refh.declarations import Declaration

Command: TypeAlias = Callable[..., None]


def as_flag(declared: Declaration, help_text: str | None = None) -> inspect.Parameter:
    """Return the parameter that Typer turns into an option's flag.

    `help_text` replaces the option's own description in `--help`.
    """
    about = declared.about
    option = typer.Option(
        metavar=about.metavar,
        help=help_text or about.help or about.doc,
        rich_help_panel=about.section,
    )
    value_type = about.flag_type or declared.parameter.annotation
    return declared.parameter.replace(
        kind=inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=Annotated[value_type, option]
    )
