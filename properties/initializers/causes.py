"""What a sampler does instead of what it should: its family, its fans or its gain."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf, prod, sqrt

from weightcheck.oracles.bands import Bands
from weightcheck.oracles.initializers import MODES, TRUNCATION, fans, gain_of
from weightcheck.oracles.laws import Law, Normal, Uniform
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.initializers.drawing import parts
from weightcheck.properties.initializers.evidence import Evidence, pool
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
            return _describe(evidence, law, trial.case, trial.setting)
    return ""


def _describe(evidence: Evidence, law: Law, case: Case, setting: Setting) -> str:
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
        suspects = _scale_suspects(case, setting)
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


def _scale_suspects(case: Case, setting: Setting) -> Iterator[tuple[str, float]]:
    """Usual mistakes, each with the factor by which it changes the scale."""
    parameters, shape, layout = case.parameters, case.first.shape, setting.convention.fan_layout
    if "std" in parameters:
        yield "std is taken for the variance", parameters["std"] ** -0.5
        yield "the variance is taken for std", parameters["std"]
    if "mode" in parameters:
        right = float(gain_of(parameters["nonlinearity"], parameters["a"]))
    elif not (right := parameters.get("gain", 0.0)):
        return

    def fan(in_and_out: tuple[int, int]) -> int:
        return (
            in_and_out[MODES.index(parameters["mode"])] if "mode" in parameters else sum(in_and_out)
        )

    both = fans(shape, layout)
    yield "fans are swapped", sqrt(fan(both) / fan(both[::-1]))
    spelled = next(
        (name for name, gain in GAINS.items() if abs(gain - right) < 1e-9), f"{right:.4g}"
    )
    yield from (
        (f"the gain is {name}, not {spelled}", gain / right) for name, gain in GAINS.items()
    )
    yield "the kernel's size is left out of the fans", sqrt(prod(both) / prod(shape))
    for other in ("out_in", "in_out", "k_in_out"):
        yield f"the axes are read as {other}", sqrt(fan(both) / fan(fans(shape, other)))
    yield "the bound lacks its √3", 1 / sqrt(3)
