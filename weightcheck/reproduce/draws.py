"""The body of a short script for an initializer: its draws, and a statistic of them."""

import ast
import re

import numpy as np

from weightcheck.impls.interface import FILLER, Framework, Operand, draws_per_part
from weightcheck.impls.layers import module_for
from weightcheck.impls.layouts import lay_out
from weightcheck.properties.numbers import significant
from weightcheck.properties.outcomes import Violation
from weightcheck.reproduce.literals import literal
from weightcheck.reproduce.symbols import Unusual
from weightcheck.reproduce.syntax import names_of
from weightcheck.reproduce.writing import (
    PRINT,
    Pen,
    checked,
    concluded,
    dtypes_of,
    held_to,
    indented,
    one_of,
    untouched,
    with_message,
)

OF_DRAWS = re.compile(r"within\(np\.array\(\[(.*)\]\), low, high\)")
OF_THE_GAPS = "assert (read(memory)[gaps] == filler).all()"


def drawing(framework: Framework, pen: Pen, violation: Violation) -> list[str]:
    call, dialect = violation.call, pen.writer.dialect
    (blank,), sampling = call.inputs, call.sampling
    assert sampling
    if sampling.recording:
        raise Unusual
    compares_seeds = "sample(seed" in violation.assertion
    seed = "seed" if compares_seeds else sampling.seed
    shape, dtype = blank.values.shape, blank.values.dtype.name
    filled = Operand("tensor", np.full_like(blank.values, FILLER), blank.layout)
    storage, tensor = lay_out(filled.values, filled.layout), pen.writer.operand(filled)
    given = {
        "numpy": f"rng, {shape}, np.dtype({dialect.dtype_of(dtype)})",
        "jax": f"jax.random.key({seed} + i), {shape}, jnp.dtype({dtype!r})",
    }
    keywords = "".join(f", {name}={literal(value)}" for name, value in call.parameters)
    arguments = given.get(framework.name, "tensor") + keywords
    if sampling.layer:
        function, place = ast.unparse(pen.callee.expression), module_for(framework.name)
        expression = (
            f"on_layer({function}, {dict(sampling.layer)})({given.get(framework.name, 'tensor')})"
        )
        steps, initialize = pen.spelled_out(expression, {"tensor": filled.values}, place)
    else:
        steps, initialize = pen.calling(arguments, {"tensor": filled.values})
    steps = [f"tensor = {tensor}"] * (framework.name not in given) + steps
    steps += [initialize] * (framework.fills and initialize != "None")
    if blank.layout != "contiguous":  # what counts is what reaches the memory
        view = f"tensor = {pen.writer.view('memory', storage)}"
        steps = [f"memory = {pen.writer.array(storage.memory)}", view, *steps[1:], view]
    seeding = [dialect.seeding.format(seed=seed)] * bool(dialect.seeding)
    if violation.assertion == OF_THE_GAPS:
        return checked([*seeding, *steps[:-1]], untouched(storage), violation)
    if dtypes := dtypes_of(violation):
        result = "tensor" if framework.fills else initialize
        action = [*seeding, *["i = 0"] * (not seeding), *steps]
        return checked(action, one_of(f"{result}.dtype", dtypes[1], dialect), violation)
    steps.append(f"draws.append({dialect.draw.format(initialize=initialize)})")
    if seeding and sampling.draws > (part := draws_per_part(blank.values)):
        again = dialect.seeding.format(seed=f"{seed} + i")
        seeding, steps = [], [f"if i % {part} == 0:", *indented([again]), *steps]
    action = [*seeding, "draws = []", f"for i in range({sampling.draws}):", *indented(steps)]
    if compares_seeds:
        sample = ["def sample(seed):", *indented([*action, "return np.array(draws, float)"])]
        return _with_a_look([*sample, f"x = sample(seed := {sampling.seed})"], violation)
    return _with_a_look([*action, "x = np.array(draws, float)"], violation)


def asking(pen: Pen, violation: Violation) -> list[str]:
    """For a function that gives a gain, the fans or a bias."""
    call = violation.call
    arguments = [*(x.name for x in call.inputs), *(literal(x) for _, x in call.parameters)]
    steps, result = pen.calling(", ".join(arguments), {x.name: x.values for x in call.inputs})
    action = [
        *(f"{x.name} = {pen.writer.operand(x)}" for x in call.inputs),
        *steps,
        f"y = {result}",
    ]
    if not (mismatch := violation.mismatch):
        return concluded(action, violation)
    got = f"float(y{list(mismatch.index) or ''})"
    return checked(action, held_to(got, mismatch), violation)


def _with_a_look(action: list[str], violation: Violation) -> list[str]:
    if violation.assertion == "within(x[0], low, high)" and (mismatch := violation.mismatch):
        return checked(action, held_to(f"x{[0, *mismatch.index]}.item()", mismatch), violation)
    if (found := OF_DRAWS.fullmatch(violation.assertion)) and violation.mismatch:
        low, high = (literal(violation.constants[end].item()) for end in ("low", "high"))
        right = literal(significant(float(violation.mismatch.expected.value), 6))
        check = f'assert {low} <= got <= {high}, "more than chance allows"'
        return checked(action, [f"got, right = {found[1]}, {right}", PRINT, check], violation)
    assertion = violation.assertion.replace("filler", repr(FILLER))
    is_one_line = assertion.startswith("assert ") and "\n" not in assertion
    plain = {"x", "np", "len", "abs", "max", "min", "range", "sample", "seed"}
    tree = ast.parse(assertion)
    if is_one_line and plain.union(names_of(tree, ast.Store)).issuperset(names_of(tree)):
        return checked(action, ["print(x)", with_message(assertion, violation)], violation)
    return concluded(action, violation, "x")
