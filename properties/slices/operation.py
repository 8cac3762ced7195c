"""The part of a declaration that all operations on slices have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from weightcheck.impls.interface import Call, Layout, Mode, Operand
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array
from weightcheck.oracles.oracle import Oracle, Question
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.case import QUANTITY, Case, Setting
from weightcheck.properties.operation import Formula
from weightcheck.properties.slices import recipes as limits
from weightcheck.properties.slices import strategies
from weightcheck.properties.slices.recipes import Recipe, factors, fill_cotangent, fill_rows
from weightcheck.properties.slices.sweep import Sweep
from weightcheck.properties.strategies import MAX_RANK, examples

FILLINGS_PER_COMPILATION = 16


class SweptOperation(Formula):
    """Its first input is the tensor. Any others hold one number for each slice."""

    oracle: Oracle
    orders: tuple[float, ...]  # of the norm
    whole: bool  # dim may be None
    glue: str | None = None

    @abstractmethod
    def complete(
        self, rng: Generator, recipe: Recipe, rows: Array, setting: Setting
    ) -> tuple[list[Array], dict[str, Any]]:
        """Each input as rows, and the parameters."""

    @abstractmethod
    def oracle_parameters(self, case: Case, setting: Setting) -> dict[str, Any]: ...

    @abstractmethod
    def open_questions(self, setting: Setting) -> Iterable[tuple[str, Case, Mode]]:
        """Cases on which the mathematics is silent."""

    def variants(self, before: Case, after: Case, convention: Convention) -> Iterable[Case]:
        """A shrunk case, and any adjustments that may keep it failing."""
        return [after]

    def passed_shape(self, case: Case, setting: Setting, name: str) -> tuple[int, ...]:
        return case.arrays[name].shape

    def passed_parameters(self, case: Case, setting: Setting) -> Mapping[str, Any]:
        return case.parameters

    def slicing(self, case: Case, convention: Convention) -> Slicing:
        return Slicing.of(case.first.shape, case.parameters["dim"], convention)

    def slice_length(self, case: Case, setting: Setting) -> int:
        return self.slicing(case, setting.convention).length

    def checked_dim(self, dim: int, tensor: Array) -> int:
        if not -tensor.ndim <= dim < tensor.ndim:
            raise ValueError(f"dim {dim} is out of range for rank {tensor.ndim}")
        return dim

    def cases(self, setting: Setting) -> Iterator[Case]:
        fillings = FILLINGS_PER_COMPILATION if setting.framework.compiles else 1
        strategy = strategies.recipes(
            self.orders, self.whole, setting.convention.min_rank, fillings=fillings
        )
        drawn = chain.from_iterable(examples(strategy, setting.seed))
        sweep = Sweep(setting, self.orders, self.whole)
        return self.build_all(chain(sweep, islice(drawn, setting.profile.draws)), setting)

    def build_all(self, recipes: Iterable[Recipe], setting: Setting) -> Iterator[Case]:
        """Those that the convention leaves in the working range."""
        for recipe in recipes:
            if _fits(Slicing.of(recipe.shape, recipe.dim, setting.convention), setting):
                yield self.build(recipe, setting)

    def build(self, recipe: Recipe, setting: Setting) -> Case:
        rng = np.random.default_rng(recipe.seed)
        slicing = Slicing.of(recipe.shape, recipe.dim, setting.convention)
        rows = fill_rows(rng, recipe, (slicing.count, slicing.length), setting.format)
        inputs, parameters = self.complete(rng, recipe, rows, setting)
        arrays = dict(zip(self.inputs, inputs, strict=True))
        if setting.uses("reverse"):
            arrays["cotangent"] = fill_cotangent(rng, recipe, inputs[0])
        if setting.uses("forward") or setting.uses("second"):
            arrays[f"d{self.inputs[0]}"] = fill_cotangent(rng, recipe, inputs[0])
            arrays |= {f"d{name}": factors(rng, arrays[name].shape) for name in self.inputs[1:]}
        case = _assemble(setting, slicing, arrays, parameters)
        tensor_as, others_as, cotangent_as = recipe.layouts
        if cotangent_as == "expanded" and "cotangent" in arrays:  # along the first, the last or all
            axes = ((0,), (-1,), range(len(recipe.shape)))[recipe.seed % 3]
            cotangent = case.arrays["cotangent"]
            for axis in axes:
                cotangent = cotangent.take([-1] * recipe.shape[axis], axis)
            case = case.with_arrays(cotangent=cotangent)
        layouts = dict.fromkeys(self.inputs, others_as)
        layouts |= {self.inputs[0]: tensor_as, "cotangent": cotangent_as}
        flipped: Layout = "flipped" if setting.framework.flips else "padded"
        views = {k: flipped if v == "flipped" else v for k, v in layouts.items() if k in arrays}
        return replace(case, layouts={k: v for k, v in views.items() if v != "contiguous"})

    def matrix(self, setting: Setting, inputs: Sequence[ArrayLike], **parameters: Any) -> Case:
        """A case written by hand. Each row of the first input is a slice."""
        first = np.asarray(inputs[0], float)
        arrays = {self.inputs[0]: first}
        for name, values in zip(self.inputs[1:], inputs[1:], strict=True):
            arrays[name] = np.broadcast_to(values, np.shape(values) or (len(first), 1))
        arrays["cotangent"] = np.broadcast_to(
            np.resize([1, 0.5, -0.75], first.shape[1]), first.shape
        )
        arrays |= {f"d{name}": np.ones(arrays[name].shape) for name in self.inputs}
        dim = int(setting.convention.axis == "reduced")
        slicing = Slicing.of(first.shape, dim, setting.convention)
        return _assemble(setting, slicing, arrays, {**parameters, "dim": dim})

    def is_valid(self, case: Case, setting: Setting) -> bool:
        rank, dim = case.first.ndim, case.parameters["dim"]
        if rank < setting.convention.min_rank or case.first.size == 0:
            return False
        if not (self.whole if dim is None else -rank <= dim < rank):
            return False
        per_slice = self.slicing(case, setting.convention).keepdims
        return all(case.arrays[name].shape == per_slice for name in self.inputs[1:]) and all(
            np.isfinite(array).all() for array in case.arrays.values()
        )

    def vet(self, case: Case, setting: Setting, valid: bool) -> None:
        if tuple(case.arrays)[: len(self.inputs)] != self.inputs:
            raise ValueError(f"a stored case lacks an input of {self.name}")
        if any(array.dtype != setting.format.dtype for array in case.arrays.values()):
            raise ValueError(f"a stored array is not {setting.format.name}")
        if valid and not self.is_valid(case, setting):
            raise ValueError(f"a stored case is not an input of {self.name}")
        self.call(case, setting, "value")  # an invalid case is never differentiated
        if valid:
            for mode in filter(setting.uses, setting.framework.modes):
                self.call(case, setting, mode)
            self.expect(case, setting, "value", "stepwise")

    def in_range(self, case: Case, setting: Setting) -> bool:
        if not self.is_valid(case, setting):
            return False
        slicing = self.slicing(case, setting.convention)
        tensor, *others = (np.abs(array.astype(np.float64)) for array in case.arrays.values())
        return (
            _fits(slicing, setting)
            and zero_or_between(tensor.max(slicing.reduced), limits.LOWEST, limits.HIGHEST)
            and all(zero_or_between(array, -limits.FACTOR, limits.FACTOR) for array in others)
        )

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        def operand(name: str, like: str) -> Operand:
            values = case.arrays[name].reshape(self.passed_shape(case, setting, like))
            return Operand(
                name, values, case.layouts.get(name, "contiguous") if views else "contiguous"
            )

        what = QUANTITY[mode]
        return Call(
            mode,
            tuple(operand(name, name) for name in self.inputs),
            tuple(self.passed_parameters(case, setting).items()),
            operand("cotangent", self.inputs[0]) if what in ("reverse", "second") else None,
            tuple(operand(f"d{x}", x) for x in self.inputs if what in ("forward", "second")),
            glue=self.glue,
        )

    def expect(self, case: Case, setting: Setting, what: Quantity, model: Model) -> list[Expected]:
        answers = self.oracle.fast(self.question(case, setting, what), what, model)
        return self._shaped(case, setting, what, answers)

    def expect_with_value(
        self, case: Case, setting: Setting, what: Quantity
    ) -> dict[Quantity, list[Expected]]:
        value, *others = self.oracle.with_value(
            self.question(case, setting, what), what, "stepwise"
        )
        found: dict[Quantity, list[Expected]] = {what: others, "value": [value]}
        return {what: self._shaped(case, setting, what, rows) for what, rows in found.items()}

    def question(self, case: Case, setting: Setting, what: Quantity) -> Question:
        slicing = self.slicing(case, setting.convention)

        def rows(name: str) -> Array:
            return slicing.rows(case.arrays[name])

        return Question(
            setting.format,
            [rows(name) for name in self.inputs],
            self.oracle_parameters(case, setting),
            None if what == "value" else rows("cotangent"),
            [rows(f"d{name}") for name in self.inputs if what in ("forward", "second")],
            on_gpu=setting.on_gpu,
        )

    def _shaped(
        self, case: Case, setting: Setting, what: Quantity, answers: Sequence[Expected]
    ) -> list[Expected]:
        slicing, first = self.slicing(case, setting.convention), self.inputs[0]
        likes = {"reverse": self.inputs, "second": (*self.inputs, first)}.get(what, (first,))
        shapes = [self.passed_shape(case, setting, like) for like in likes]
        return [
            rows.rearranged(partial(slicing.restore, shape=shape))
            for rows, shape in zip(answers, shapes, strict=True)
        ]


class SliceOperation(SweptOperation):
    """It gives each slice a norm."""

    omits: tuple[str, ...] = ()  # the common properties that make no sense for it

    @abstractmethod
    def scaled_to(self, setting: Setting, rows: ArrayLike, length: float, p: float = 2.0) -> Case:
        """A matrix whose slices are to be given this norm."""


def _assemble(
    setting: Setting, slicing: Slicing, rows: Mapping[str, Array], parameters: Mapping[str, Any]
) -> Case:
    arrays = {name: slicing.restore(setting.format.round(array)) for name, array in rows.items()}
    return Case({name: np.ascontiguousarray(array) for name, array in arrays.items()}, parameters)


def _fits(slicing: Slicing, setting: Setting) -> bool:
    return (
        setting.convention.min_rank <= len(slicing.shape) <= MAX_RANK
        and slicing.length <= limits.MAX_LENGTH
        and slicing.count <= limits.MAX_COUNT
        and slicing.length * slicing.count <= limits.MAX_SIZE
    )


def zero_or_between(sizes: Array, low: int, high: int) -> bool:
    return bool(((sizes == 0) | ((sizes >= 2.0**low) & (sizes <= 2.0**high))).all())
