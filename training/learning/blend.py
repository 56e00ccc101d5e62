"""Learning the `blend` kind: an rEFH and then a GRU, each just as it would be learned alone."""

from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor

from refh.models import Dynamics
from refh.models.blend import Blend
from training.baselines.recurrent import RecurrentLearner
from training.harmonium.learner import harmonium_learner
from training.learning.job import Job, Learned, learn_iteratively
from training.learning.loop import IterativeLearner


def learn_blend(job: Job) -> Learned:
    """Learn whichever of the two models the job does not have already."""
    members: dict[str, IterativeLearner] = {}
    if "refh" not in job.known:
        options = replace(job.options, model="refh", layers=None, dropout=None)
        members["refh"] = harmonium_learner(replace(job, options=options))
    if "gru" not in job.known:
        options = replace(job.options, model="gru")
        if isinstance(job.start, Blend):  # The options then have the size of its rEFH.
            network = job.start.network
            options = replace(options, hidden=network.units, layers=len(network.W_hh))
        members["gru"] = RecurrentLearner(job.data, options, job.device)
    learned = learn_iteratively(_InTurn(members, job.known), job)
    blend = learned.dynamics
    assert isinstance(blend, Blend)
    sizes = {"hidden": len(blend.b_z), "network_hidden": blend.network.units}
    return replace(learned, details=learned.details | sizes)


class _InTurn:
    """An `IterativeLearner` that runs the members one after the other, with one resume file."""

    def __init__(
        self, members: Mapping[str, IterativeLearner], known: Mapping[str, Dynamics]
    ) -> None:
        self._members = members
        self._known = known
        self.total = sum(member.total for member in members.values())
        self.done = 0

    def advance(self) -> None:
        """Advance the first member that has not finished."""
        self._share_out_updates()
        next(member for member in self._members.values() if member.done < member.total).advance()
        self.done = sum(member.done for member in self._members.values())

    def snapshot(self) -> dict[str, Tensor]:
        """Return the members' snapshots, with the kind before each name."""
        tensors = {}
        for kind, member in self._members.items():
            for name, tensor in member.snapshot().items():
                tensors[f"{kind}.{name}"] = tensor
        return tensors

    def restore(self, snapshot: Mapping[str, Tensor]) -> None:
        """Give each member its part of a snapshot."""
        for kind, member in self._members.items():
            prefix = f"{kind}."
            own = [name for name in snapshot if name.startswith(prefix)]
            member.restore({name.removeprefix(prefix): snapshot[name] for name in own})

    def result(self) -> Blend:
        """Return the two models as one."""
        learned = {kind: member.result() for kind, member in self._members.items()}
        models = {**self._known, **learned}
        return Blend.of(models["refh"], models["gru"])

    def _share_out_updates(self) -> None:
        """Tell each member how far it has come, since a resume file holds only the sum."""
        left = self.done
        for member in self._members.values():
            member.done = min(left, member.total)
            left -= member.done
