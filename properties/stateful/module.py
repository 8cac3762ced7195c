"""The declaration of max-norm on one module."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from weightcheck.impls.interface import Call, Mode, Operand
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import refuses
from weightcheck.properties.operation import Property
from weightcheck.properties.ops.renorm import Renorm
from weightcheck.properties.spec.arguments import Option
from weightcheck.properties.stateful.children import child_properties, kind_of
from weightcheck.properties.stateful.operation import operand
from weightcheck.properties.stateful.renormed import Renormed


class Euclidean(Renorm):
    arguments = {**Renorm.arguments, "p": Option([2.0])}


class MaxNormModule(Renormed):
    name = "max_norm_module"
    signature = "f(module, maxnorm, dim)"
    meaning = "the module's weight is renormed with p=2, and nothing else changes"
    keys = Renorm.keys
    scenario = "max_norm_scenario"
    renorm = Euclidean()

    @cached_property
    def properties(self) -> Sequence[Property]:
        return (
            *child_properties(lambda trial: {"0.weight": self.right(trial)}, self.each_with_nan),
            self.refuses_negative_limit(),
            refuses("invalid_dim", "a dim out of range", self._invalid_dims),
        )

    def cases(self, setting: Setting) -> Iterator[Case]:
        return self.renorm_cases(setting)

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        x, parameters = operand(case, "x", views), case.parameters
        return self.playing(
            setting,
            [Operand("weight", x.values, x.layout)],
            module=[kind_of(x.values.ndim)],
            arguments={"maxnorm": parameters["maxnorm"], "dim": parameters["dim"]},
            _alone=True,
            _layouts=[x.layout],
        )

    def _invalid_dims(self, setting: Setting) -> Iterator[Case]:
        return (self.example(setting).with_parameters(dim=dim) for dim in (2, -3))
