"""All the weights of a model, as the one object that the kernels pass around."""

from typing import Any, NamedTuple

from numba.core import cgutils, types
from numba.experimental import structref
from numba.extending import intrinsic

from refh.core import Core, Parts
from refh.kernels import families, models
from refh.kernels.compression import CompressionWeights
from refh.kernels.families import FamilyWeights
from refh.kernels.guards import GuardsWeights
from refh.kernels.health import MonitorWeights
from refh.kernels.missing import FillerWeights, filler_weights
from refh.kernels.models import DynamicsWeights
from refh.kernels.readouts import (
    DriveWeights,
    FilteredWeights,
    PredictorWeights,
    TargetWeights,
    drive_weights,
    filtered_weights,
    target_weights,
)
from refh.kernels.recentring import RecentringWeights
from refh.kernels.scaling import ScalerWeights
from refh.kernels.tracking import TrackerWeights
from refh.kernels.uncertainty import UncertaintyWeights
from refh.kernels.watchdog import WatchdogWeights
from refh.kernels.weights import Count, Flag, Vector, weights_of


class Facts(NamedTuple):
    """What the kernels need of a `Core` itself."""

    is_tracked: Flag
    features: Count
    own_mean: Vector
    target_means: Vector
    alerts_column: Count


class Weights(NamedTuple):
    """The weights of every stage, of which those that a model lacks are empty."""

    facts: Facts
    places: Parts[slice]
    family: FamilyWeights
    dynamics: DynamicsWeights
    drive: DriveWeights
    targets: TargetWeights
    predictor: PredictorWeights
    filtered: FilteredWeights
    filler: FillerWeights
    monitor: MonitorWeights
    watchdog: WatchdogWeights
    tracker: TrackerWeights
    guards: GuardsWeights
    recentring: RecentringWeights
    scaler: ScalerWeights
    curves: CompressionWeights
    uncertainty: UncertaintyWeights


@structref.register
class _ModelType(types.StructRef):
    """numba's name for the type of a `Model`."""


class Model(structref.StructRefProxy):
    """A reference to the fields of `Weights`, which only compiled code can make and read.

    Passing the tuple itself from Python would take longer than a step.
    """


structref.define_proxy(Model, _ModelType, Weights._fields)


@intrinsic
def borrowed(typing: Any, weights: Any) -> Any:
    """`borrowed(weights)` returns nested tuples whose arrays do not count their references.

    Counting them would take over a tenth of a step. The caller must keep the arrays alive.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _without_owners(context, builder, weights, *arguments)

    return weights(weights), generate


def _without_owners(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Generate the code that copies a value, and gives each array in it no owner."""
    if isinstance(numba_type, types.Array):
        array = context.make_array(numba_type)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()
    if isinstance(numba_type, types.BaseTuple):
        for index, item_type in enumerate(numba_type):
            item = _without_owners(context, builder, item_type, builder.extract_value(value, index))
            value = builder.insert_value(value, item, index)
    return value


def weights_for(core: Core) -> Weights:
    """Convert all the weights of a model."""
    family = families.family_weights(core)
    facts: dict[str, Any] = {
        "is_tracked": core.tracker is not None,
        "features": 0 if core.scaler is None else core.scaler.features,
        "target_means": core.outputs.mean,
    }
    return Weights(
        facts=weights_of(Facts, core, **facts),
        places=core.places,
        family=family,
        dynamics=models.dynamics_weights(core.dynamics),
        drive=drive_weights(core.decoder),
        targets=target_weights(core.decoder),
        predictor=weights_of(PredictorWeights, core.predictor),
        filtered=filtered_weights(core.dynamics),
        filler=filler_weights(core),
        monitor=weights_of(MonitorWeights, core.monitor),
        watchdog=weights_of(WatchdogWeights, core.watchdog),
        tracker=weights_of(TrackerWeights, core.tracker, counts=family.counts),
        guards=weights_of(GuardsWeights, core.guards),
        recentring=weights_of(RecentringWeights, core.recentring),
        scaler=weights_of(ScalerWeights, core.scaler),
        curves=weights_of(CompressionWeights, core.scaler),
        uncertainty=weights_of(UncertaintyWeights, core.uncertainty),
    )
