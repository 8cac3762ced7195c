"""The declaration of constrain_l2_norm, and what it shares with clip_global_norm."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf
from typing import Any

from weightcheck.impls.interface import Mode
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.conduct import refuses
from weightcheck.properties.operation import Property
from weightcheck.properties.renorm import Renorm
from weightcheck.properties.slices.recipes import Recipe


class L2Limit(Renorm):
    """Renorm with p=2, a positive limit and no choice of dim."""

    keys = ("eps", "eps_mode")
    orders = (2.0,)
    limit: str  # what the signature calls maxnorm
    dim: int | None

    def build(self, recipe: Recipe, setting: Setting) -> Case:
        """With the recipe's slices along the first axis."""
        others = list(recipe.shape)
        count = others.pop(recipe.dim or 0)
        limit = 1 if recipe.limit is None else recipe.limit
        return super().build(replace(recipe, shape=(count, *others), dim=0, limit=limit), setting)

    def refusals(self) -> Iterator[Property]:
        what = f"a negative {self.limit}"
        yield refuses(f"invalid_{self.limit}", what, self.given("maxnorm", -1.0))

    def passed_parameters(self, case: Case, setting: Setting) -> dict[str, Any]:
        return {self.limit: case.parameters["maxnorm"]}

    def is_valid(self, case: Case, setting: Setting) -> bool:
        p, dim, maxnorm = (case.parameters[name] for name in ("p", "dim", "maxnorm"))
        is_ours = (p, dim) == (2, self.dim) and maxnorm > 0
        return is_ours and super().is_valid(case.with_parameters(dim=0), setting)

    def parameters(self, maxnorm: Any) -> dict[str, Any]:
        if not float(maxnorm) > 0:
            raise ValueError(f"{self.limit} must be positive, not {maxnorm}")
        return {"p": 2.0, "dim": self.dim, "maxnorm": float(maxnorm)}

    def open_questions(self, setting: Setting) -> Iterator[tuple[str, Case, Mode]]:
        question = f"the gradient at the limit: [[3, 4]], {self.limit}=5, cotangent=[[1, 0.5]]"
        yield question, self.scaled_to(setting, [[3, 4]], 5.0), "reverse"


class ConstrainL2Norm(L2Limit):
    name = "constrain_l2_norm"
    signature = "f(x, limit)"
    meaning = "renorm with p=2 and dim=0; a vector, such as a bias, is unchanged"
    omits = ("invalid_dim",)
    limit, dim = "limit", 0

    def oracle_parameters(self, case: Case, setting: Setting) -> dict[str, Any]:
        parameters = super().oracle_parameters(case, setting)
        return parameters | {"maxnorm": inf} if case.first.ndim < 2 else parameters

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        x, limit = arguments
        return Case({"x": x}, self.parameters(limit) | {"dim": 0 if x.ndim else None})
