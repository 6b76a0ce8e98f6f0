"""A compiled problem, with all that is needed to read its answer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.family import Bespoke
from convexlearn.compiler.formulation import Sample
from convexlearn.compiler.inputs.examples import Examples
from convexlearn.compiler.inputs.footprint import bytes_to_fit
from convexlearn.families.boosting.problem import Boosting
from convexlearn.families.completion.problem import Completion
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.structured.layouts.base import Layout
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features
from convexlearn.kernels.base import Kernel
from convexlearn.model.head import Head
from convexlearn.model.result import Tuning
from convexlearn.problem.terms import Problem
from convexlearn.spec.spec import Spec

if TYPE_CHECKING:
    from convexlearn.distributed.parts.samples import Parts

# All but the first leave some of their coefficients or constraints unwritten.
Posed: TypeAlias = Problem | Completion | KernelProblem | Boosting | StructuredProblem | Bespoke


@dataclass(frozen=True)
class Task:
    spec: Spec
    posed: Posed
    coordinates: Coordinates
    features: Features
    head: Head
    training: Examples
    # "train", and "test" where there are test rows.
    samples: dict[str, Sample]
    warnings: list[str]
    timings: dict[str, float]
    # A nonlinear one, with its defaults filled in.
    kernel: Kernel | None = None
    # Where its negative eigenvalues were set to zero, the eigenvectors that are left.
    kept_space: Array | None = None
    layout: Layout | None = None
    test: Examples | None = None
    # How its parameters were chosen.
    tuning: Tuning | None = None
    # On a cluster, these stand for `samples`, and `training` may have no values.
    parts: "dict[str, Parts] | None" = None

    @property
    def problem(self) -> Problem:
        assert isinstance(self.posed, Problem)
        return self.posed

    def bytes_for_outputs(self) -> float:
        """Return about what a fit takes for its many outputs, if it has them in this process."""
        if self.parts is not None:
            return 0.0
        head, n_rows = self.head, self.training.table.n_rows
        width = len(self.features.names) if self.kernel is None else 0
        return bytes_to_fit(self.spec, head.kind, head.n_outputs, n_rows, n_features=width)

    def features_of(self, columns: Indices) -> Indices:
        """The feature that each of these columns of the problem belongs to; −1 for an intercept."""
        places = self.coordinates.places()
        features = np.full(places.size + self.head.n_outputs, -1)
        features[places] = np.arange(len(places))[:, None]
        return features[columns]

    def names_of(self, columns: Indices) -> list[str]:
        """Their names, each once."""
        names = [*self.features.names, "(intercept)"]
        return [names[j] for j in dict.fromkeys(self.features_of(columns).tolist())]
