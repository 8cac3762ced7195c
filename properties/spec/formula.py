"""How a case reaches the target and the oracle, and how a caller's arguments become a case."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from weightcheck.impls.interface import Call, Mode, Operand
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.deferred import STORED
from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import FORMATS, Array
from weightcheck.oracles.oracle import Question
from weightcheck.oracles.views import Shape
from weightcheck.properties.case import QUANTITY, Case, Setting
from weightcheck.properties.spec import sampling
from weightcheck.properties.spec.specification import Specification


class Formula(Specification):
    """An operation on arrays that has one right result, so that targets can be compared."""

    call_form = ""  # as in "f(x, main, *, eps)", unless the arguments all go by position
    returns: tuple[Any, ...] = ()  # the names of several results, nested as they are returned
    differentiable = True
    takes_layers = True  # a layer's class may stand for the function

    def callee(self, case: Case, setting: Setting) -> str:
        """What is called, in Python. It may wrap `function` in one of impls/wrappers.py."""
        return "function"

    def passed(self, case: Case, setting: Setting) -> Case:
        """As the convention passes it."""
        return case

    def received(self, arguments: dict[str, Any], setting: Setting) -> dict[str, Any]:
        """The inverse of `passed`, on a caller's arguments by name."""
        return arguments

    def collected(self, result: Any, case: Case) -> Any:
        """What the wrapper of `callee` would make of a caller's result."""
        return result

    @property
    def signature(self) -> str:
        shown = [name for name in self.arguments if not self._is_unlisted(name)]
        return self.call_form or f"f({', '.join(shown)})"

    @cached_property
    def positional(self) -> list[str]:
        return re.findall(r"\w+", self.signature.partition("*")[0])[1:]

    @cached_property
    def by_keyword(self) -> list[str]:
        return [
            k
            for k, option in self.options.items()
            if k not in self.positional and not option.hidden
        ]

    def _is_unlisted(self, name: str) -> bool:
        option = self.options.get(name)
        return bool(option and (option.hidden or option.if_named))

    def modes(self, setting: Setting) -> list[Mode]:
        """The plain ones."""
        return (
            ["value", "reverse"] if self.differentiable and setting.uses("reverse") else ["value"]
        )

    def argument(self, name: str, case: Case) -> str:
        """In Python."""
        if name in self.groups:
            parts = [self.argument(part, case) for part in self.groups[name]]
            return "None" if "None" in parts else f"({', '.join(parts)})"
        if tensor := self.tensors.get(name):
            if name not in case.arrays:
                return name if tensor.optional else "None"  # the first is shown, as a parameter
            return name if tensor.learned or not self.differentiable else f"KIT.frozen({name})"
        return name

    def keywords(self, setting: Setting) -> list[str]:
        return [k for k in self.by_keyword if not self.options[k].if_named or k in setting.keywords]

    def invocation(self, case: Case, setting: Setting, callee: str) -> str:
        arguments = [self.argument(name, case) for name in self.positional]
        arguments += [f"{name}={self.argument(name, case)}" for name in self.keywords(setting)]
        return f"{callee}({', '.join(arguments)})"

    def expression(self, case: Case, setting: Setting, callee: str) -> str:
        """It gives the result, or a list of them all."""
        invocation = self.invocation(case, setting, callee)
        if not self.returns:
            return invocation
        form, intermediates = self.result_form(case)
        return f"flattened({invocation}, {form!r}, {intermediates!r})"

    def results_of(self, case: Case) -> list[str]:
        return [
            k
            for k, result in self.results.items()
            if not result.needs or result.needs in case.arrays
        ]

    def result_form(self, case: Case) -> tuple[tuple[Any, ...], tuple[str, ...]]:
        """`returns` with None for what this case lacks, and the intermediates."""
        names = self.results_of(case)
        form = tuple(part if np.ravel(part)[0] in names else None for part in self.returns)
        return form, tuple(name for name in names if self.results[name].role == "intermediate")

    def call(self, case: Case, setting: Setting, mode: Mode, views: bool = False) -> Call:
        if not self.differentiable and QUANTITY[mode] != "value":
            mode = "value"
        plain, names, what = case, self.inputs(case), QUANTITY[mode]
        case = self.passed(plain, setting)

        def operand(name: str) -> Operand:
            layout = case.layouts.get(name, "contiguous") if views else "contiguous"
            return Operand(name, case.arrays[name], layout)

        def tangent(name: str) -> Operand:
            if self.tensors[name].learned:
                return operand(f"d{name}")
            return Operand(f"d{name}", np.zeros_like(case.arrays[name]))

        expression = self.expression(case, setting, self.callee(case, setting))
        if case.sample:
            expression = sampling.at_full_size(self, plain, case, setting, expression)
        several = bool(self.returns) and mode in ("value", "eager")
        if what != "value" and len(self.outputs) > 1:
            several = True
            expression += f"[:{len(self.outputs)}]" * (len(self.outputs) < len(self.results))
        elif self.returns and not several:
            expression += "[0]"
        if what != "value" and not setting.in_place and len(self.output_dtypes(case)) > 1:
            cast = f"KIT.cast({'y' if several else expression}, {setting.format.name!r})"
            expression = f"[{cast} for y in {expression}]" if several else cast  # as cotangents are
        unnamed = set(self.by_keyword).difference(self.keywords(setting))
        parameters = {k: None for k, x in self.tensors.items() if x.optional and k not in names}
        unnamed |= {k for k, x in self.options.items() if x.hidden and not case.parameters[k]}
        parameters |= {k: case.parameters[k] for k in self.options if k not in unnamed}
        if case.sample:
            parameters |= sampling.parameters(self, case)
        return Call(
            mode,
            tuple(map(operand, names)),
            tuple(parameters.items()),
            tuple(map(operand, self.cotangents)) if what in ("reverse", "second") else (),
            tuple(map(tangent, names)) if what in ("forward", "second") else (),
            expression=expression,
            several=several,
        )

    def output_dtypes(self, case: Case) -> list[str]:
        """The data's. Beside a wider parameter, that one's is right too."""
        names = (k for k in self.inputs(case) if self.tensors[k].dtype != "accumulator")
        return [dtype.name for dtype in dict.fromkeys(case.arrays[name].dtype for name in names)]

    def result_dtypes(self, name: str, case: Case, setting: Setting) -> list[str]:
        if self.results[name].role == "intermediate":
            return list(FORMATS)
        return (
            [setting.format.accumulator.name]
            if self.results[name].wide
            else self.output_dtypes(case)
        )

    def question(self, case: Case, setting: Setting) -> Question:
        geometry, names = self.geometry(case, setting.convention), self.inputs(case)
        inputs = {name: geometry.view(name) for name in names}
        filters = (k for k in names if set(geometry.slices) <= set(geometry.patterns[k].axes))
        return Question(
            self.oracle,
            setting.format,
            case.arrays,
            inputs,
            {name: geometry.result_view(name) for name in geometry.results},
            {"sizes": geometry.sizes, **self.given(names, case.parameters, setting.convention)},
            setting.on_gpu,
            wide_inputs=[name for name in names if self.tensors[name].dtype == "accumulator"],
            wide_results=[name for name, result in self.results.items() if result.wide],
            fixed=[name for name in names if not self.tensors[name].learned],
            outputs=self.outputs,
            taps=sum(inputs[name].width for name in filters if self.tensors[name].order),
        )

    def answer(
        self, case: Case, setting: Setting, what: Quantity, model: Model = "stepwise"
    ) -> dict[Quantity, list[Expected]]:
        question = self.question(case, setting)
        if not self.differentiable:
            value = question.answer("value", model)["value"]
            return {"value": value, what: value}
        found = question.answer(what, model)
        if what in ("reverse", "second"):  # each gradient comes as its input was passed
            passed = self.passed(case, setting).arrays
            for place, name in enumerate(question.inputs):
                found[what][place] = found[what][place].reshaped(passed[name].shape)
        return found

    def parse(self, arguments: Mapping[str, Any], setting: Setting) -> Case:
        """From a caller's arguments by name. Raises ValueError or TypeError if they are invalid."""
        given = self.received(dict(arguments), setting)
        for name, parts in self.groups.items():
            if (group := given.pop(name)) is not None:
                if not isinstance(group, list) or len(group) != len(parts):
                    raise ValueError(f"{name} must be ({', '.join(parts)})")
                given |= dict(zip(parts, group, strict=True))
        arrays = {name: given.pop(name) for name in self.tensors if given.get(name) is not None}
        for name, array in arrays.items():
            if not isinstance(array, STORED):
                raise TypeError(f"{name} is not an array: its type is {type(array).__name__}")
        parameters = {k: v for k, v in given.items() if k not in self.tensors}
        for name, option in self.options.items():
            value = given.get(name, option.usual)
            is_left_out = (
                value is None and name not in self.positional and None not in option.choices
            )
            parameters[name] = option.usual if is_left_out else option.read(value)
        self.validate(case := Case(arrays, parameters), setting)
        return case

    def validated(self, case: Case, setting: Setting, valid: bool) -> Case:
        case = self.upgraded(case)
        needed = [k for k, tensor in self.tensors.items() if not (tensor.optional or tensor.extra)]
        if not case.arrays.keys() >= set(needed) or next(iter(case.arrays)) != self.first:
            raise ValueError(f"a stored case lacks an input of {self.name}")
        hash(self.call(case, setting, "value").parameters)
        if valid:  # an invalid case is never differentiated
            self.validate(case, setting)
            if not all(x.size and np.isfinite(x).all() for x in case.arrays.values()):
                raise ValueError(f"a stored case is not an input of {self.name}")
            for mode in filter(setting.uses, setting.framework.modes):
                self.call(case, setting, mode)
        return case

    def frozen_shapes(self, case: Case) -> list[Shape]:
        """As baselines hash them."""
        return [array.shape for array in case.arrays.values()]

    def rows(self, case: Case, setting: Setting, array: Array) -> Array:
        """One for each slice, of an array in the output's shape."""
        return self.geometry(case, setting.convention).view("cotangent").rows(array)

    def reduced_rows(self, case: Case, setting: Setting) -> Array:
        """What the formula reduces, in float64."""
        view = self.geometry(case, setting.convention).view(self.first)
        return view.rows(case.first).astype(np.float64)

    def with_rows(self, case: Case, setting: Setting, name: str, rows: Array) -> Case:
        view = self.geometry(case, setting.convention).view(name)
        return case.with_arrays(**{name: view.restore(rows).copy()})


def like(array: Any, shape: Shape, dtypes: Sequence[str], name: str) -> Any:
    """The array, if it has this shape and one of these dtypes."""
    if not isinstance(array, STORED):
        raise TypeError(f"{name} is not an array: its type is {type(array).__name__}")
    if array.shape == (1,) and not shape:  # a single number is read with an axis
        array = array.reshape(())
    if array.shape != shape or array.dtype.name not in dtypes:
        wanted = f"{' or '.join(dtypes)} of shape {shape}"
        raise TypeError(f"{name} is {array.dtype.name} of shape {array.shape}, not {wanted}")
    return array
