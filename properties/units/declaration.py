"""The declarations of batch norm and of the ResNet unit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

from weightcheck.impls.interface import Mode
from weightcheck.oracles.formats import Array
from weightcheck.oracles.unit import VECTORS
from weightcheck.properties.accuracy import derivative, runs
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.conduct import leaves_inputs_alone
from weightcheck.properties.operation import Move, Property
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.trial import Bench, Check, Trial
from weightcheck.properties.units import causes, checks, moves, parsing, relations
from weightcheck.properties.units.arguments import (
    OPTIONAL,
    STRIDES,
    USUAL,
)
from weightcheck.properties.units.edges import edge_properties
from weightcheck.properties.units.operation import UnitOperation
from weightcheck.properties.units.sweep import some_forms


class UnitDeclaration(UnitOperation):
    @cached_property
    def properties(self) -> Sequence[Property]:
        def core(name: str, meaning: str, check: Check, **more: Any) -> Property:
            return Property(name, meaning, check, conventional=True, decisive=True, **more)

        def of_mode(name: str, meaning: str, mode: Mode, *follows: str, **more: Any) -> Property:
            check = partial(checks.matches_oracle, mode=mode)
            return replace(derivative(name, meaning, mode, *follows), check=check, **more)

        def relation(name: str, meaning: str, check: Check, **more: Any) -> Property:
            follows = ("runs", "signature", "running_statistics", "accuracy")
            return Property(name, meaning, check, cases=self.some_cases, follows=follows, **more)

        def out_of_place(setting: Setting) -> bool:
            return not setting.in_place

        unfused = relation(
            "unfused",
            "the fused result is relu of the sum of its parts, each from a call of its own",
            relations.fused_equals_unfused,
            applies=out_of_place,
            corollary=True,
        )
        return [
            Property("runs", "the call returns", runs),
            Property("signature", "each result has its shape, dtype, device", checks.has_signature),
            core(
                "accuracy",
                "each element, and any intermediate, is within its error budget",
                checks.is_accurate,
                against="value",
            ),
            core(
                "running_statistics",
                "so are the new running mean and variance",
                checks.updates_statistics,
                follows=("accuracy",),
            ),
            Property("inference", "inference changes no statistic", checks.keeps_statistics),
            of_mode("gradient", "reverse mode is within budget", "reverse"),
            of_mode(
                "gradient_with_graph",
                "so it is with create_graph=True",
                "reverse_with_graph",
                "gradient",
                every=2,
            ),
            of_mode("second_derivative", "the gradient's gradient is too", "second", "gradient"),
            Property("inputs_unchanged", "no input is written to", leaves_inputs_alone),
            Property(
                "views",
                "transposed, strided and offset views are handled as well",
                checks.handles_views,
                applies=lambda setting: setting.framework.mutable,
            ),
            Property(
                "independence",
                "a NaN in one channel leaves the others right",
                checks.channels_are_independent,
                every=3,
            ),
            of_mode(
                "gradient_in_a_model",
                "the gradient is right with frozen inputs, calls in between and a second pass",
                "interleaved",
                "gradient",
                cases=self.some_cases,
            ),
            of_mode(
                "forward_mode",
                "forward mode is within budget",
                "forward",
                "gradient",
                cases=self.some_cases,
            ),
            relation(
                "eager",
                "the results are also right without jit",
                partial(checks.matches_oracle, mode="eager"),
                applies=lambda setting: setting.uses("eager"),
                every=2,
            ),
            Property(
                "repeatable",
                "a call repeats bit for bit, and spares earlier results",
                checks.repeats,
                cases=self.some_cases,
            ),
            relation("layouts", "NHWC and NCHW agree", relations.layouts_agree, corollary=True),
            relation(
                "several_steps",
                "the running statistics are right when three steps each get those of the last",
                relations.follows_several_steps,
                applies=out_of_place,
            ),
            *[unfused] * self.convolves,
            *edge_properties(self),
        ]

    def some_cases(self, setting: Setting) -> Iterator[Case]:
        """A few of each mode, for properties that need further calls or compilations."""
        count = (2, 4) if setting.framework.compiles else (6, 24)
        forms = some_forms(self.convolves, one_padding="padding" in setting.keywords)
        return self.build_all(islice(forms, count[setting.profile.full_sweep]), setting)

    def moves(self, setting: Setting) -> Sequence[Move]:
        return moves.moves(setting)

    def complexity(self, case: Case, setting: Setting) -> tuple[float, ...]:
        return moves.complexity(case)

    def likely_cause(self, bench: Bench, case: Case, violation: Violation, explained: bool) -> str:
        return "" if explained else causes.likely_cause(Trial(bench, case), violation)

    def unpack(self, result: Any, case: Case) -> Mapping[str, Array | None]:
        return parsing.results(result, case)


class BatchNorm(UnitDeclaration):
    name = "batch_norm"
    signature = "f(x, scale, bias, mean, var, *, momentum, eps, layout, training)"
    meaning = "y, (new_mean, new_var): each channel is standardized, scaled and shifted"
    inputs = ("x", *VECTORS)
    keys = ("running_variance", "momentum_weights", "eps_position")
    convolves = False

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        arrays = dict(zip(self.inputs, arguments, strict=False))
        return parsing.case(arrays, USUAL, arguments[len(arrays) :], setting)


class ResNetUnit(UnitDeclaration):
    name = "resnet_unit"
    signature = (
        "f(x, main, z, shortcut, *, stride, stride_z, momentum, eps, layout, training, "
        "padding=None, dilation=1, groups=1, act='relu')"
    )
    meaning = "relu(BN(conv(x)) + r), (new_mean, new_var), shortcut_stats"
    inputs = ("x",)
    nested = ("main", "z", "shortcut")
    keys = (*BatchNorm.keys, "matmul")
    convolves = True

    def parse(self, arguments: Sequence[Any], setting: Setting) -> Case:
        x, main, z, shortcut, *values = arguments
        if shortcut is not None and z is None:
            raise ValueError("a shortcut needs z")
        arrays = {"x": x, **parsing.branch("main", main, "")}
        arrays |= {} if z is None else {"z": z}
        arrays |= {} if shortcut is None else parsing.branch("shortcut", shortcut, "_z")
        return parsing.case(arrays, STRIDES | USUAL | OPTIONAL, values, setting)
