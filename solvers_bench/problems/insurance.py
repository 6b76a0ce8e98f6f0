"""The car insurance data of De Jong and Heller, as a frame with weights."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from solvers_bench.problems.base import Array, Problem
from solvers_bench.problems.datasets import MissingDataError, locate


@dataclass(frozen=True)
class CarInsurance(Problem):
    """The cost of claims for a year of exposure, weighted by the exposure, from these `terms`.

    Each is a category, except for the vehicle's value.
    """

    rows: int = 67_856
    terms: tuple[str, ...] = ("agecat", "area", "veh_value")

    def _policies(self) -> Any:
        if find_spec("pandas") is None:
            raise MissingDataError("needs pandas")
        import pandas as pd

        return pd.read_csv(locate("car_insurance.csv.gz", self.folder), nrows=self.rows)

    def generate(self, seed: int) -> tuple[Any, Array]:
        policies = self._policies()
        categories = [name for name in self.terms if name != "veh_value"]
        frame = policies[list(self.terms)].astype(dict.fromkeys(categories, "category"))
        return frame, (policies["claimcst0"] / policies["exposure"]).to_numpy()

    def weights(self) -> Array:
        return self._policies()["exposure"].to_numpy()
