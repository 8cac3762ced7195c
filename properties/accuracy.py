"""Results and derivatives against the oracle."""

from dataclasses import replace
from functools import partial, reduce
from operator import or_

from weightcheck.impls.interface import Call, Mode, Returned
from weightcheck.oracles.bounded import Model
from weightcheck.oracles.exact import ORDER
from weightcheck.properties.case import QUANTITY
from weightcheck.properties.operation import Property
from weightcheck.properties.outcomes import Judged, Violation, within
from weightcheck.properties.trial import DURING, Trial


def runs(trial: Trial) -> Judged:
    trial.reply()
    return Judged()


def has_signature(trial: Trial) -> Judged:
    return trial.once(_has_signature)


def _has_signature(trial: Trial) -> Judged:
    trial.presume(runs)
    call, result = trial.call(), trial.reply().results[0]
    check_form(trial, call, "the result", result, trial.case.first.shape, "results[0]")
    return Judged()


def is_accurate(trial: Trial, model: Model = "stepwise") -> Judged:
    return trial.once(_is_accurate, model)


def _is_accurate(trial: Trial, model: Model) -> Judged:
    observed, (expected,) = trial.result(), trial.expected("value", model)
    return within(trial.call(), "the result", observed, expected, "wide(results[0])")


def matches_oracle(trial: Trial, mode: Mode, views: bool = False) -> Judged:
    """All that a call gives back is right: any derivatives, and the result beside them."""
    return trial.once(_matches_oracle, mode, views)


def _matches_oracle(trial: Trial, mode: Mode, views: bool) -> Judged:
    trial.presume(has_signature)
    results, call = trial.reply(mode, views).results, trial.call(mode, views)
    expected = trial.expected()
    if QUANTITY[mode] != "value":
        expected = expected + trial.expected(QUANTITY[mode])

    def judge(position: int, name: str) -> Judged:
        result, right = results[position], expected[position]
        check_form(trial, call, name, result, right.value.shape, f"results[{position}]")
        assert result.values is not None
        return within(call, name, result.values, right, f"wide(results[{position}])")

    derivatives = [judge(*entry) for entry in enumerate(derivative_names(call), 1)]
    result = judge(0, f"the result{DURING[mode]}")
    return reduce(or_, derivatives) if derivatives else result


def derivative_names(call: Call) -> list[str]:
    inputs = [x.name for x in call.inputs]
    return {
        "reverse": [f"the gradient for {x}" for x in inputs],
        "reverse_with_graph": [f"the gradient for {x} with create_graph=True" for x in inputs],
        "interleaved": [f"the gradient for {x} alone{DURING[call.mode]}" for x in inputs],
        "forward": ["the forward-mode derivative"],
        "second": [f"the second derivative for {x}" for x in (*inputs, "the cotangent")],
    }.get(call.mode, [])


def check_form(
    trial: Trial, call: Call, name: str, got: Returned, shape: tuple[int, ...], source: str
) -> None:
    """An array of the right shape, dtype and device. `source` names it in the standalone script."""
    dtype, device = trial.setting.format.name, trial.setting.device
    if got.kind != "array":
        message = f"{name} is not an array of the framework: its type is {got.kind}"
        raise Violation("type", message, call, f"assert isinstance({source}, ARRAY)")
    if got.shape != shape:
        message = f"{name} has shape {got.shape}, not {shape}"
        raise Violation("shape", message, call, f"assert tuple({source}.shape) == {shape}")
    assertion = f"assert describe({source}) == {(dtype, device)}"
    if got.dtype != dtype:
        raise Violation("dtype", f"{name} is {got.dtype}, not {dtype}", call, assertion)
    if got.device != device:
        raise Violation("device", f"{name} is on {got.device}, not {device}", call, assertion)


def derivative(name: str, meaning: str, mode: Mode, *follows: str) -> Property:
    return Property(
        name,
        meaning,
        partial(matches_oracle, mode=mode),
        # Every framework is asked for the plain modes, so that one without them says so.
        applies=lambda setting: mode in ("reverse", "second") or setting.uses(mode),
        follows=("accuracy", *follows),
        order=ORDER[QUANTITY[mode]],
        against=QUANTITY[mode],
        conventional=True,
    )


ACCURACY = (
    Property("runs", "the call returns", runs, conventional=True),
    Property(
        "signature",
        "the result has the input's shape, dtype and device",
        has_signature,
        conventional=True,
    ),
    Property(
        "accuracy",
        "each element is within its error budget",
        is_accurate,
        against="value",
        conventional=True,
        decisive=True,
    ),
    derivative("gradient", "reverse mode is within budget", "reverse"),
    derivative(
        "gradient_with_graph", "so it is with create_graph=True", "reverse_with_graph", "gradient"
    ),
    replace(
        derivative(
            "gradient_in_a_model",
            "so it is with frozen inputs, calls in between, and a second backward pass",
            "interleaved",
            "gradient",
        ),
        every=3,
    ),
    derivative("second_derivative", "the gradient's gradient is too", "second", "gradient"),
)
