"""What a sampler does instead of what it should: its family, its fans or its gain."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf, prod, sqrt
from typing import cast

from weightcheck.oracles.bands import Bands
from weightcheck.oracles.conventions import KEYS
from weightcheck.oracles.initializers import MODES, SCALINGS, TRUNCATION, fan, fans
from weightcheck.oracles.laws import Law, Normal, Uniform
from weightcheck.properties.initializers.drawing import parts
from weightcheck.properties.initializers.evidence import TRUNCATED, Evidence, pool
from weightcheck.properties.initializers.operation import Initializer
from weightcheck.properties.outcomes import NotJudged, Unsupported, Violation
from weightcheck.properties.trial import Trial

GAINS = {
    "1": 1,
    "√2": sqrt(2),
    "5/3": 5 / 3,
    "3/4": 3 / 4,
    "2": 2,
    "1/√2": sqrt(0.5),
    "√3": sqrt(3),
}


def explain(trial: Trial, law: Law) -> str:
    """Empty if the draws of this trial do not contradict the law."""
    with suppress(Violation, NotJudged, Unsupported):
        evidence = pool(Evidence.of(part, trial.setting.format, 2**16) for part in parts(trial))
        if evidence.is_constant:
            return f"Every value is {evidence.lowest:g}."
        if evidence.variance < inf and evidence.contradiction(law):
            return _describe(evidence, law, trial)
    return ""


def _describe(evidence: Evidence, law: Law, trial: Trial) -> str:
    if isinstance(law, Normal) and law.support == (-inf, inf):
        cut = max(evidence.highest - law.mean, law.mean - evidence.lowest)
        if not evidence.contradiction(Normal(law.mean, law.std, law.mean - cut, law.mean + cut)):
            return f"The law is truncated at {cut / law.std:.2g}σ."
    if len(fits := evidence.fits()) != 1:
        return ""
    ((family, fitted),) = fits.items()
    ratio = fitted.moments[1] / law.moments[1]
    expected = (
        "uniform"
        if isinstance(law, Uniform)
        else "normal"
        if law.support == (-inf, inf)
        else family
    )
    findings = []
    if family == "truncated normal" and expected == "normal":
        findings.append(f"it is truncated at {TRUNCATION}σ")
    elif family != expected:
        findings.append(f"it is {family}, not {expected}")
    beyond_rounding = abs(ratio - 1) > Bands(law, evidence.format).slack(1)
    if beyond_rounding and evidence.contradiction(_scaled(fitted, 1 / ratio)):
        suspects = _scale_suspects(trial)
        named = (
            words for words, r in suspects if not evidence.contradiction(_scaled(fitted, r / ratio))
        )
        findings.append(next(named, f"its scale is {ratio:.4g} times the right one"))
    return f"It draws {fitted} in place of {law}{': ' * bool(findings)}{', and '.join(findings)}."


def _scaled(law: Law, factor: float) -> Law:
    """About its own centre."""
    centre = law.moments[0]
    a, b = (centre + (edge - centre) * factor for edge in law.support)
    return (
        replace(law, std=law.std * factor, a=a, b=b) if isinstance(law, Normal) else Uniform(a, b)
    )


def _scale_suspects(trial: Trial) -> Iterator[tuple[str, float]]:
    """Usual mistakes, each with the factor by which it changes the scale."""
    operation = cast(Initializer, trial.operation)
    given, shape = operation.given(trial.case), trial.case.first.shape
    if "std" in given:
        yield "std is taken for the variance", given["std"] ** -0.5
        yield "the variance is taken for std", given["std"]
    if operation.name not in SCALINGS:
        return
    scale, mode = SCALINGS[operation.name](**given)
    both, right = fans(shape, trial.setting.convention.fan_layout), sqrt(scale)

    def with_fan(other: float) -> float:
        return sqrt(fan(*both, mode) / other)

    yield "fans are swapped", with_fan(fan(*both[::-1], mode))
    if "scale" in given:
        yield "scale is ignored", 1 / right
        yield "scale multiplies the deviation, not the variance", right
        yield "the fans are summed, not averaged", with_fan(sum(both))
        yield "the fan is the geometric mean of the two", with_fan(sqrt(prod(both)))
    else:
        spelled = next(
            (name for name, gain in GAINS.items() if abs(gain - right) < 1e-9), f"{right:.4g}"
        )
        yield from (
            (f"the gain is {name}, not {spelled}", gain / right) for name, gain in GAINS.items()
        )
    yield "the kernel's size is left out of the fans", sqrt(prod(both) / prod(shape))
    for other in MODES:
        yield f"it divides by {other}, not {mode}", with_fan(fan(*both, other))
    for other in KEYS["fan_layout"].choices:
        yield f"the axes are read as {other}", with_fan(fan(*fans(shape, other), mode))
    yield "the bound lacks its √3", 1 / sqrt(3)
    narrowing = TRUNCATED.moments[1]
    yield f"it is not widened by 1/{narrowing:.4f} to make up for a truncation", narrowing
    yield f"it is widened by 1/{narrowing:.4f} once too often", 1 / narrowing
