"""Options that are declared once, as the fields of a dataclass, and what is derived from them.

A field reads `name: Annotated[type, About(...)] = default`.
"""

import inspect
import textwrap
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_args

from refh.errors import OptionError, flag

Fields = ParamSpec("Fields")
Instance = TypeVar("Instance")
Result = TypeVar("Result")

_DOCSTRING_WIDTH = 96


@dataclass(frozen=True)
class OneOf:
    """The valid values are these names, and also None if the option is optional."""

    choices: Collection[str]
    optional: bool = False

    def check(self, name: str, value: Any, options: Any) -> None:
        """Raise an `OptionError` unless the value is one of the choices."""
        if value is None and self.optional:
            return
        if value not in tuple(self.choices):
            raise OptionError(f"{flag(name)} is {value!r}; choose one of {', '.join(self.choices)}")


@dataclass(frozen=True)
class Integer:
    """The valid values are integers in a range. `most` may be a function of all the options."""

    least: int
    most: int | Callable[[Any], int]

    def check(self, name: str, value: Any, options: Any) -> None:
        """Raise an `OptionError` unless the value is None or an integer in the range."""
        if value is None:
            return
        most = self.most(options) if callable(self.most) else self.most
        if not isinstance(value, int) or not self.least <= value <= most:
            raise OptionError(
                f"{flag(name)} is {value!r}; expected a whole number, {self.least} to {most}"
            )


@dataclass(frozen=True)
class Number:
    """The valid values are the numbers that pass a test, which `expected` puts into words."""

    expected: str
    accepts: Callable[[float], bool]

    def check(self, name: str, value: Any, options: Any) -> None:
        """Raise an `OptionError` unless the value is None or passes the test."""
        if value is not None and not self.accepts(value):
            raise OptionError(f"{flag(name)} is {value}; expected {self.expected}")


@dataclass(frozen=True, kw_only=True)
class About:
    """What there is to say about an option besides its name, type and default.

    Attributes:
        doc: Its description in a function's docstring.
        help: Its description in a command's `--help`, if that differs from `doc`.
        metavar: What stands for its value in `--help`. By default that is its type.
        flag_type: The type that a command parses it as, if the keyword takes other types too.
        valid: The values that it takes.
        section: The heading that it has in `--help`. The usual options have none, and come first.
    """

    doc: str
    help: str | None = None
    metavar: str | None = None
    flag_type: type | None = None
    valid: OneOf | Integer | Number | None = None
    section: str | None = None


@dataclass(frozen=True)
class Declaration:
    """One declared option: a parameter with its plain type and default, and its description."""

    parameter: inspect.Parameter
    about: About

    @property
    def name(self) -> str:
        """The option's name as a keyword."""
        return self.parameter.name

    def check(self, options: Any) -> None:
        """Raise an `OptionError` unless `options` has a valid value for this option."""
        if self.about.valid is not None:
            self.about.valid.check(self.name, getattr(options, self.name), options)


def declarations_of(options_class: Callable[..., Any]) -> list[Declaration]:
    """Return the options that a dataclass declares, in the order of its constructor."""
    declarations = []
    for parameter in inspect.signature(options_class).parameters.values():
        plain_type, about = get_args(parameter.annotation)
        declarations.append(Declaration(parameter.replace(annotation=plain_type), about))
    return declarations


def takes_fields_of(
    options_class: Callable[Fields, Instance],
) -> Callable[[Callable[[Instance], Result]], Callable[Fields, Result]]:
    """Turn a function of one dataclass instance into a function of that dataclass's fields.

    Type checkers, `inspect.signature` and `help` all see the fields as its parameters. Each field
    whose `doc` is not empty is listed under "Args" at the end of the docstring.
    """
    declarations = declarations_of(options_class)

    def decorate(function: Callable[[Instance], Result]) -> Callable[Fields, Result]:
        parameters = [declared.parameter for declared in declarations]
        signature = inspect.signature(function).replace(parameters=parameters)

        @wraps(function)
        def wrapper(*args: Fields.args, **kwargs: Fields.kwargs) -> Result:
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:  # The message must name the function, not the dataclass.
                raise TypeError(f"{function.__name__}() {error}") from None
            return function(options_class(*args, **kwargs))

        set_signature(wrapper, signature)
        wrapper.__doc__ = f"{inspect.getdoc(function)}\n\n{_args_section(declarations)}"
        return wrapper

    return decorate


def set_signature(wrapper: Any, signature: inspect.Signature) -> None:
    """Make a wrapper that takes `*args` and `**kwargs` show `signature` to whatever inspects it."""
    wrapper.__signature__ = signature
    wrapper.__annotations__ = {
        name: parameter.annotation for name, parameter in signature.parameters.items()
    }
    if signature.return_annotation is not signature.empty:
        wrapper.__annotations__["return"] = signature.return_annotation


def _args_section(declarations: list[Declaration]) -> str:
    """Return the "Args" section of a docstring."""
    lines = ["Args:"]
    for declared in declarations:
        if declared.about.doc:
            lines += textwrap.wrap(
                f"{declared.name}: {declared.about.doc}",
                width=_DOCSTRING_WIDTH,
                initial_indent=" " * 4,
                subsequent_indent=" " * 8,
            )
    return "\n".join(lines)
