"""The choices that a user can make about a fit, each declared once.

The keywords and the docstring of `fit_model`, the flags of the commands, and the checks that run
before any work is done all come from the fields of `FitOptions`.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any

from refh.declarations import About, Integer, Number, OneOf, declarations_of
from refh.errors import OptionError, flag
from refh.families import FAMILIES
from training.learning.kinds import KIND_SPECS, PAPER_KINDS, KindSpec

RECIPES = ("tuned", "paper")

TRAINING = "Training"
"""The heading in `--help` of the options whose defaults suit most recordings."""

_FRACTION = Number("at least 0 and less than 1", accepts=lambda value: 0 <= value < 1)
_POSITIVE = Number("a positive number", accepts=lambda value: 0 < value < math.inf)
_LEAD = Number("from 0 to 1000 milliseconds", accepts=lambda value: 0 <= value <= 1000)


def _list_kinds() -> str:
    """Return the names of the kinds as a docstring lists them."""
    *others, last = [f"`{kind}`" for kind in KIND_SPECS]
    return f"{', '.join(others)} or {last}"


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The choices that decide which model a fit gives. None leaves a choice to the kind or data.

    An option that any entry of `KIND_SPECS` lists applies only to the kinds that list it.

    Raises:
        OptionError: If a value is out of range, or does not apply to the kind.
    """

    model: Annotated[
        str,
        About(
            doc=f"{_list_kinds()}.",
            help=f"One of {', '.join(KIND_SPECS)}.",
            metavar="KIND",
            valid=OneOf(KIND_SPECS),
        ),
    ] = "refh"
    hidden: Annotated[
        int | None,
        About(
            doc="The number of hidden units, or of latent dimensions for `kalman-em`.",
            help="Hidden units. Default: from the data.",
            valid=Integer(least=1, most=lambda options: options.spec.max_hidden),
            section=TRAINING,
        ),
    ] = None
    seed: Annotated[
        int,
        About(
            doc="The same seed, data, options and machine give the same weights.",
            help="The same seed gives the same model.",
            valid=Integer(least=0, most=2**32 - 1),
            section=TRAINING,
        ),
    ] = 0
    holdout: Annotated[
        float,
        About(
            doc="The last fraction, which is scored and never trained on. 0 trains on all.",
            help="The last fraction of the last recording, scored and never trained on. 0 trains "
            "on all.",
            valid=_FRACTION,
        ),
    ] = 0.2
    recipe: Annotated[
        str,
        About(
            doc="`tuned`, or `paper` for the schedules of the paper's section 4.1.",
            help="The schedule, for refh, trbm and rtrbm.",
            metavar="|".join(RECIPES),
            valid=OneOf(RECIPES),
            section=TRAINING,
        ),
    ] = "tuned"
    family: Annotated[
        str | None,
        About(
            doc="`poisson` or `bernoulli`. Default: `bernoulli` for images and else `poisson`.",
            help="Default: poisson, and bernoulli for images.",
            metavar="|".join(FAMILIES),
            valid=OneOf(FAMILIES, optional=True),
            section=TRAINING,
        ),
    ] = None
    updates: Annotated[
        int | None,
        About(
            doc="The length of training.",
            help="The length of training. Default: from the data.",
            valid=Integer(least=1, most=10**9),
            section=TRAINING,
        ),
    ] = None
    rate_scale: Annotated[
        float | None,
        About(
            doc="A factor on every learning rate.",
            help="A factor on every learning rate.",
            valid=_POSITIVE,
            section=TRAINING,
        ),
    ] = None
    layers: Annotated[
        int | None,
        About(
            doc="The depth of a recurrent network.",
            help="The depth of an rnn, lstm or gru, or of a blend's gru.",
            valid=Integer(least=1, most=8),
            section=TRAINING,
        ),
    ] = None
    dropout: Annotated[
        float | None,
        About(
            doc="A recurrent network's dropout, on its input and after each layer.",
            help="The dropout of an rnn, lstm or gru, or of a blend's gru.",
            valid=_FRACTION,
            section=TRAINING,
        ),
    ] = None
    track: Annotated[
        bool,
        About(
            doc="Whether each stream follows its channels' rates, and corrects for their changes.",
            help="Follow each stream's rates, and correct for their changes from day to day.",
            section=TRAINING,
        ),
    ] = True
    lead_ms: Annotated[
        float,
        About(
            doc="Decode the behaviour this far ahead. It is rounded to the nearest number of bins.",
            help="Decode the behaviour this far ahead, to make up for a rig's delay. It is "
            "rounded to the nearest number of bins.",
            metavar="MS",
            valid=_LEAD,
            section=TRAINING,
        ),
    ] = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.lead_ms, Real):
            raise OptionError(f"lead_ms is {self.lead_ms!r}; expected a number, or 0 for no lead")
        # `model` is the first field, so the kind is known to exist before its entry is looked up.
        for declared in declarations_of(FitOptions):
            if declared.name != "model":
                self._check_applies(declared.name, getattr(self, declared.name))
            declared.check(self)
        if not isinstance(self.track, bool):
            raise OptionError(f"track is {self.track!r}; expected True or False")

    @property
    def spec(self) -> KindSpec:
        """The entry of the kind that is to be fitted."""
        return KIND_SPECS[self.model]

    def value_or_default(self, name: str) -> Any:
        """Return the user's value of an option that the kind lists, or else the kind's default."""
        value = getattr(self, name)
        return self.spec.options[name] if value is None else value

    def _check_applies(self, name: str, value: object) -> None:
        """Refuse a choice that means nothing for the kind."""
        if name == "recipe" and value == "paper" and not self.spec.has_paper_recipe:
            raise OptionError(f"--recipe paper is for {', '.join(PAPER_KINDS)}; leave it out")
        if value is not None and not applies_to(self.model, name):
            raise OptionError(f"{flag(name)} does not apply to {self.model}; leave it out")


def applies_to(kind: str, name: str) -> bool:
    """Say whether an option means something for a kind. One that no kind lists applies to all."""
    if name in KIND_SPECS[kind].options:
        return True
    return not any(name in spec.options for spec in KIND_SPECS.values())


def options_for_comparison(kind: str, choices: dict[str, Any]) -> FitOptions:
    """Return one kind's options, from the choices that a comparison makes for all its kinds.

    A choice that does not apply to this kind is left out, where a single fit would refuse it.
    """
    spec = FitOptions(model=kind).spec
    own = {}
    for name, value in choices.items():
        if name in spec.options and not spec.resized_in_comparison:
            continue
        if applies_to(kind, name):
            own[name] = value
    return FitOptions(model=kind, **own)
