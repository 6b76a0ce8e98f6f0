"""Cox's model of proportional hazards."""

from typing import Literal

from convexlearn.arrays import Array
from convexlearn.functions.comparative.partial_likelihood import PartialLikelihood
from convexlearn.functions.comparative.risk_sets import FollowUp
from convexlearn.losses.comparative import ComparativeLoss


class Cox(ComparativeLoss):
    """Minus the log partial likelihood, for `outputs.type: survival`. The score is the logarithm
    of the relative hazard."""

    type: Literal["cox"] = "cox"
    ties: Literal["efron", "breslow"] = "efron"
    positional = ("ties",)
    output_types = ("survival",)
    why_unbounded = (
        "the partial likelihood is monotone: every event comes to the row of its risk set that is "
        "ranked highest, or equal highest,"
    )

    def scaled_function(self, y: Array, weight: Array, scale: float) -> PartialLikelihood:
        return PartialLikelihood(FollowUp.of(y), weight, self.ties == "efron", scale)

    def formula(self) -> str:
        rule = self.ties.capitalize()
        return f"Σ over events i of (log Σ over j at risk of exp(zⱼ) − zᵢ), with {rule}'s ties"
