"""Kernels made of others: sums, products, and a sum whose weights are learnt."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, TypeAdapter, WrapValidator, model_validator

from convexlearn.arrays import Array, Indices
from convexlearn.components.values import NonNegative, invalid
from convexlearn.kernels.base import AnyKernel, Kernel, Points
from convexlearn.kernels.pairs import Pairs, Sum, product
from convexlearn.penalties.selection import KernelSelection

Kernels = Annotated[list[AnyKernel], Field(min_length=1)]


class _Combination(Kernel):
    positional: ClassVar[tuple[str, ...]] = ("kernels",)

    def parts(self) -> list[Kernel]:
        """Return the kernels that it combines. One that names no columns inherits these."""
        kernels = vars(self)["kernels"]
        if not isinstance(kernels, list):
            return []
        inherited = {"columns": self.columns}
        return [each if each.columns else each.model_copy(update=inherited) for each in kernels]

    @model_validator(mode="after")
    def _suits_its_parts(self) -> Self:
        if any(part.learns_weights for part in self.parts()):
            raise invalid("`multiple` must be the outermost kernel. Move it there.", "kernels")
        if self.normalize and any(leaf.is_precomputed for leaf in self.leaves()):
            raise invalid(
                "A precomputed kernel cannot be normalised. Do so beforehand.", "normalize"
            )
        return self

    def leaves(self) -> list[Kernel]:
        return [leaf for part in self.parts() for leaf in part.leaves()]

    def with_leaves(self, change: Callable[[Kernel], Kernel]) -> Kernel:
        kernels = [part.with_leaves(change) for part in self.parts()]
        return self.model_copy(update={"kernels": kernels, "columns": None})


class SumKernel(_Combination):
    """The sum of `kernels`; in Python also `+`."""

    type: Literal["sum"] = "sum"
    kernels: Kernels

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        return Sum([part.pairs(left, right) for part in self.parts()], (len(left), len(right)))

    def plain_diagonal(self, points: Points) -> Array:
        return sum((part.diagonal(points) for part in self.parts()), np.zeros(len(points)))

    def dimension(self, points: Points) -> float:
        return sum(part.dimension(points) for part in self.parts())

    def plain_formula(self) -> str:
        return f"({' + '.join(part.formula() for part in self.parts())})"


class ProductKernel(_Combination):
    """The product of `kernels`; in Python also `*`."""

    type: Literal["product"] = "product"
    kernels: Kernels

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        return product([part.pairs(left, right) for part in self.parts()])

    def plain_diagonal(self, points: Points) -> Array:
        return reduce(np.multiply, (part.diagonal(points) for part in self.parts()))

    def plain_formula(self) -> str:
        return f"({' × '.join(part.formula() for part in self.parts())})"


def _kernels_or_per_feature(given: Any, _: Any) -> Any:
    if isinstance(given, str) and given != "per_feature":
        raise invalid(f"Write a list of kernels, or `per_feature`, not {given!r:.80}.")
    return given if isinstance(given, str) else TypeAdapter(Kernels).validate_python(given)


class MultipleKernel(_Combination):
    """Σ μⱼ·kⱼ, with the weights μ learnt: on the simplex, or with `selection` between 0 and 1 at
    that price each. `kernels: per_feature` has a linear kernel for each feature."""

    type: Literal["multiple"] = "multiple"
    kernels: Annotated[Kernels | Literal["per_feature"], WrapValidator(_kernels_or_per_feature)]
    selection: NonNegative | None = None
    positional = ("kernels", "selection")
    learns_weights = True

    @model_validator(mode="after")
    def _leaves_scaling_to_its_parts(self) -> Self:
        if self.normalize or self.scale != 1:
            key = "normalize" if self.normalize else "scale"
            raise invalid(f"Put `{key}` on each of the kernels instead.", key)
        if self.per_feature and self.columns:
            raise invalid(
                "`per_feature` takes all features. List them under `features`.", "columns"
            )
        return self

    @property
    def per_feature(self) -> bool:
        return self.kernels == "per_feature"

    def is_linear(self, select: Callable[[Sequence[str] | None], Indices]) -> bool:
        return self.per_feature

    def selection_penalty(self, strength: float) -> KernelSelection:
        return KernelSelection(strength, self.selection)

    def to_dict(self) -> dict[str, Any]:
        keys = self.model_dump(exclude_none=True, exclude={"kernels"})
        if isinstance(self.kernels, str):
            keys["kernels"] = self.kernels
        else:
            keys["kernels"] = [kernel.to_dict() for kernel in self.kernels]
        return keys | self._offered()

    def mixed(self, weights: Array) -> Kernel:
        """Return the plain sum of the kernels at these weights."""
        pairs = zip(self.parts(), weights.tolist(), strict=True)
        kept = [part.model_copy(update={"scale": part.scale * mu}) for part, mu in pairs if mu > 0]
        return SumKernel.model_construct(kernels=kept)

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        raise NotImplementedError("its weights must be chosen first")

    def plain_diagonal(self, points: Points) -> Array:
        raise NotImplementedError("its weights must be chosen first")

    def plain_formula(self) -> str:
        terms = [f"μ{j + 1}·{part.formula()}" for j, part in enumerate(self.parts())]
        return " + ".join(terms) or "Σⱼ μⱼ·xⱼ·x′ⱼ"
