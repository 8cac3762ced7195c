"""A user's own operation, from its formula and the specs of its arguments."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from weightcheck.oracles.oracle import Oracle
from weightcheck.oracles.primitives.elementary import Node
from weightcheck.oracles.views import Shape
from weightcheck.properties.case import Case
from weightcheck.properties.engine import TensorOperation
from weightcheck.properties.generation.values import FACTORS
from weightcheck.properties.spec.arguments import Option, Tensor
from weightcheck.properties.spec.geometry import PER_SLICE

ROWS = Tensor("*rows column")
# An array beside that has one number for each column, each row or each element of it.
KINDS = {
    "column": Tensor("column", FACTORS, dtype="parameter"),
    "row": Tensor(PER_SLICE, FACTORS, dtype="parameter"),
    "element": Tensor(ROWS.shape, FACTORS),
}
MOST_GROUPS = 32  # the length of an axis that an argument gives
# Names that a case or a standalone script has a use for.
RESERVED = (
    *("cotangent", "f", "twin", "np", "device", "inputs", "parameters", "results"),
    *("placed", "memory", "low", "high", "value", "put", "read", "wide", "within", "load"),
)


class Written(TensorOperation):
    def __init__(
        self, formula: Callable[..., Node], arguments: Mapping[str, Tensor | Option], over: str
    ) -> None:
        self.formula, self.oracle, self.arguments = formula, Oracle(formula), arguments
        self.name = formula.__name__
        self.meaning = (formula.__doc__ or "").strip().partition("\n")[0]
        reduced = over.split() or self.pattern.axes[-1:]
        self.slices = " ".join(axis for axis in self.pattern.axes if axis not in reduced)
        self.longest = {name: MOST_GROUPS for name in self.options if name in self.pattern.axes}
        columns = [name for name, tensor in self.tensors.items() if tensor is KINDS["column"]]
        self.columns = [*columns, *(f"d{name}" for name in columns)]

    # Release 59b48a9 repeated a column array in each row.

    def upgraded(self, case: Case) -> Case:
        repeated = {k: x for k, x in case.arrays.items() if k in self.columns and x.ndim > 1}
        rows = {name: x.ravel()[: x.shape[-1]] for name, x in repeated.items() if x.size}
        return super().upgraded(replace(case, arrays={**case.arrays, **rows}))

    def frozen_shapes(self, case: Case) -> list[Shape]:
        return [(case.first if k in self.columns else x).shape for k, x in case.arrays.items()]
