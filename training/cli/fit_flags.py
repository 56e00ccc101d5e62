"""The options of a fit as the flags of a command."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Annotated, Any

import typer

from refh.declarations import declarations_of, set_signature
from refh.devices import Device
from training.cli.flags import Command, as_flag
from training.learning.options import TRAINING, FitOptions

DeviceFlag = Annotated[
    Device, typer.Option(help="auto takes CUDA if there is a device.", rich_help_panel=TRAINING)
]


def takes_fit_flags(only: Mapping[str, str] | None = None) -> Callable[[Command], Command]:
    """Replace a command's `choices` parameter with a flag for each field of `FitOptions`.

    The command then gets the values of those flags in `choices`, by name and not yet checked.

    Args:
        only: For a command that takes just some of the options, their names in the order of its
            `--help`, each with the help text that it has there.
    """
    flags = _flags(only)

    def decorate(command: Command) -> Command:
        parameters = []
        for parameter in inspect.signature(command).parameters.values():
            if parameter.name == "choices":
                parameters += flags
            else:
                parameters.append(parameter.replace(kind=parameter.POSITIONAL_OR_KEYWORD))

        @wraps(command)
        def wrapper(*positional: Any, **arguments: Any) -> None:
            choices = {flag.name: arguments.pop(flag.name) for flag in flags}
            command(*positional, choices=choices, **arguments)

        set_signature(wrapper, inspect.Signature(parameters))
        return wrapper

    return decorate


def _flags(help_texts: Mapping[str, str] | None) -> list[inspect.Parameter]:
    """Return a parameter that Typer turns into a flag, for each option named or else for all."""
    declarations = {declared.name: declared for declared in declarations_of(FitOptions)}
    if not help_texts:
        return [as_flag(declared) for declared in declarations.values()]
    return [as_flag(declarations[name], help_text) for name, help_text in help_texts.items()]
