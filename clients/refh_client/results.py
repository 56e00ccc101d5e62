"""The service's replies, as NumPy arrays.

The shapes are given for N channels, H hidden units and K decoded outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from refh_client.errors import ClientError, ServiceError

Floats: TypeAlias = NDArray[np.float32]
Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """The outputs for one frame. For many frames, each array has time as an extra first axis.

    An array is None if `include` left it out, or if the model's kind does not compute it.

    Attributes:
        seq: The index of the first frame in its stream.
        missed: How many frames were lost since the previous step. The filter never saw them.
        output_names: The name of each decoded output. It is empty without `decoded` or
            `decoded_sd`. If the stream is moved to another model, each output keeps its place, and
            any new ones follow.
        decoded: (K,), the estimate of each output.
        filtered: (N,), the expected counts of this frame.
        prediction: (N,), the expected counts of the next frame.
        hidden: (H,), the means of the hidden units.
        surprise: A scalar, the frame's negative log-likelihood under the previous prediction, in
            nats per observed channel. It is NaN for a lost frame.
        probabilities: The probability of each class of each category, as `[category][class]`.
        alerts: The names of what is wrong with the input, such as `no_input`, whatever `include`
            says. For many frames, a list of those for each.
        model_hash: The hash of the checkpoint that gave the outputs. It changes when anyone moves
            the stream to another model.
        decoded_sd: (K,), the standard deviation of each decoded value's error. It is NaN for a
            category, and None if the checkpoint has no measure of it.
    """

    seq: int
    missed: int
    output_names: tuple[str, ...]
    # Each attribute from here on, but for `model_hash`, has a row in `fields.FIELDS`.
    decoded: Floats | None
    filtered: Floats | None
    prediction: Floats | None
    hidden: Floats | None
    surprise: Floats | None
    probabilities: dict[str, dict[str, Floats]]
    alerts: list[Any] = field(default_factory=list)
    model_hash: str | None = None
    decoded_sd: Floats | None = None


def in_order(step: Step, names: tuple[str, ...]) -> Step:
    """Return the step with its outputs in the order of `names`, all of which it has."""
    columns = [step.output_names.index(name) for name in names]
    decoded = None if step.decoded is None else step.decoded[..., columns]
    decoded_sd = None if step.decoded_sd is None else step.decoded_sd[..., columns]
    return replace(step, output_names=names, decoded=decoded, decoded_sd=decoded_sd)


def decoded_by_name(step: Step, names: Sequence[str]) -> Floats:
    """Return the named columns of `step.decoded`, wherever the stream's present model has them."""
    absent = [name for name in names if name not in step.output_names]
    if absent or step.decoded is None:
        raise ClientError(f"the stream's model no longer decodes {absent}; start again")
    return step.decoded[..., [step.output_names.index(name) for name in names]]


@dataclass(frozen=True)
class Forecast:
    """The expected future of a stream.

    Attributes:
        output_names: The name of each decoded output.
        prediction: (steps, N), the expected counts.
        decoded: (steps, K), the expected outputs.
    """

    output_names: tuple[str, ...]
    prediction: Floats
    decoded: Floats


@dataclass(frozen=True)
class Samples:
    """Sampled trajectories, with the steps in the order in which they were drawn.

    Attributes:
        model: The name of the model that drew them.
        direction: Whether time runs forward or in reverse along the steps.
        seed: The seed that draws the same samples again.
        output_names: The name of each decoded output.
        frames: (samples, steps, N), the counts.
        decoded: (samples, steps, K), the outputs.
    """

    model: str
    direction: str
    seed: int
    output_names: tuple[str, ...]
    frames: Floats
    decoded: Floats


class Acknowledgement(NamedTuple):
    """The outputs for frames that the service applied, and the incarnation of their stream."""

    step: Step
    incarnation: str


StreamResult: TypeAlias = Acknowledgement | ServiceError
"""What a reply says about one stream's frames."""
