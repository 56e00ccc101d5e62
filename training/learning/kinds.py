"""One entry for each kind of model, with everything that training needs to know about it.

To add a kind:

1. Write its `Dynamics` class in `refh.models`, and list it in `refh.models.KINDS`. That table is
   apart from this one because serving must not import training.
2. Write its learner, a function from a `Job` to a `Learned` (see `training.learning.job`).
3. Add its entry to `KIND_SPECS`.

The commands, the comparison and the contract tests then pick it up.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class KindSpec:
    """How one kind of model is learned and compared.

    Attributes:
        learner: The function that learns it, as `module:function`. It is imported when a fit
            starts, so that `--help` and a mistyped option do not wait for torch.
        labels: What its dynamics make of the behaviour. With `required` it cannot learn without
            labels, with `optional` it uses them if there are any, and with `unused` only its
            decoder sees them.
        colour: Its matplotlib colour in a comparison's figures.
        options: Which of the options that only some kinds take apply to it, each with its
            default. A default of None leaves the choice to the learner, which looks at the data.
        max_hidden: The largest `--hidden` that it takes.
        has_paper_recipe: Whether the paper gives a training schedule for it.
        compared_by_default: Whether a comparison includes it when `--models` is left out.
        resized_in_comparison: Whether it takes a comparison's `--hidden` and `--updates`, where
            they apply to it.
    """

    learner: str
    labels: Literal["required", "optional", "unused"]
    colour: str
    options: Mapping[str, float | None] = field(default_factory=dict)
    max_hidden: int = 8192
    has_paper_recipe: bool = False
    compared_by_default: bool = False
    resized_in_comparison: bool = True

    @property
    def is_iterative(self) -> bool:
        """Whether it is learned update by update, so that an interrupted fit can be resumed."""
        return "updates" in self.options


_HARMONIUM_OPTIONS = {"hidden": None, "updates": None, "rate_scale": 1.0}
_NETWORK_OPTIONS = {"hidden": 192, "updates": 2000, "rate_scale": 1.0, "layers": 1, "dropout": 0.35}

KIND_SPECS: dict[str, KindSpec] = {
    "refh": KindSpec(
        learner="training.harmonium.learner:learn_harmonium",
        labels="unused",
        colour="tab:blue",
        options=_HARMONIUM_OPTIONS,
        has_paper_recipe=True,
        compared_by_default=True,
    ),
    "trbm": KindSpec(
        learner="training.harmonium.learner:learn_harmonium",
        labels="unused",
        colour="tab:cyan",
        options=_HARMONIUM_OPTIONS,
        has_paper_recipe=True,
        compared_by_default=True,
    ),
    "rtrbm": KindSpec(
        learner="training.harmonium.learner:learn_harmonium",
        labels="unused",
        colour="tab:purple",
        options=_HARMONIUM_OPTIONS,
        has_paper_recipe=True,
    ),
    "kalman": KindSpec(
        learner="training.baselines.kalman:learn_kalman",
        labels="required",
        colour="tab:orange",
        compared_by_default=True,
    ),
    "kalman-em": KindSpec(
        learner="training.baselines.em:learn_by_em",
        labels="unused",
        colour="tab:olive",
        options={"hidden": None, "updates": 60},
        max_hidden=256,
        compared_by_default=True,
        # Its latent dimensions and EM iterations are far fewer than a network's units and updates.
        resized_in_comparison=False,
    ),
    "wiener": KindSpec(
        learner="training.baselines.wiener:learn_wiener",
        labels="required",
        colour="tab:green",
        compared_by_default=True,
    ),
    "mlp": KindSpec(
        learner="training.baselines.mlp:learn_mlp",
        labels="required",
        colour="tab:brown",
        compared_by_default=True,
    ),
    "rnn": KindSpec(
        learner="training.baselines.recurrent:learn_network",
        labels="optional",
        colour="tab:gray",
        options=_NETWORK_OPTIONS,
    ),
    "lstm": KindSpec(
        learner="training.baselines.recurrent:learn_network",
        labels="optional",
        colour="tab:pink",
        options=_NETWORK_OPTIONS,
    ),
    "gru": KindSpec(
        learner="training.baselines.recurrent:learn_network",
        labels="optional",
        colour="tab:red",
        options=_NETWORK_OPTIONS,
        compared_by_default=True,
    ),
    "blend": KindSpec(
        learner="training.learning.blend:learn_blend",
        labels="required",
        colour="gold",
        options=dict.fromkeys(_NETWORK_OPTIONS),
        compared_by_default=True,
    ),
}

PAPER_KINDS = tuple(kind for kind, spec in KIND_SPECS.items() if spec.has_paper_recipe)
"""The kinds that the paper trains, which are the three harmoniums."""

DEFAULT_COMPARED_KINDS = tuple(
    kind for kind, spec in KIND_SPECS.items() if spec.compared_by_default
)
