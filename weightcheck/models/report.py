"""Judges a surveyed model, and shows the outcome."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import sqrt
from typing import Any

from rich.console import Console

from weightcheck.models.survey import Survey
from weightcheck.oracles.laws import Law
from weightcheck.oracles.schemes import expected
from weightcheck.properties.initializers.pairing import copies, pair
from weightcheck.properties.initializers.parameters import Parameter
from weightcheck.report.records import FORMAT, Verdict
from weightcheck.report.terminal import STYLES, plain, section, table

AGREEMENT_STYLES = {"matches": "green", "differs": "bold red", "unpaired": "bold red"}
LOST_WRITE = (
    "untouched by its initialization, which was written to the weight that is computed from it. "
    "Initialize the layer before it is wrapped."
)


@dataclass
class ModelReport:
    seed: int
    models: list[dict[str, Any]]
    expect: str | None
    pairs: list[dict[str, Any]] | None
    notes: list[str] = field(default_factory=list)
    kind: str = "model"
    format: int = FORMAT

    @property
    def outcomes(self) -> Counter[str]:
        """Of all comparisons that were asked for."""
        rows = self.models[0]["parameters"]
        against_rule = [row["expected"]["outcome"] for row in rows if self.expect]
        return Counter(against_rule + [entry["outcome"] for entry in self.pairs or ()])

    @property
    def flags(self) -> list[str]:
        return [
            f"{model['source'] + ' ' if len(self.models) > 1 else ''}{row['name']} is {flag}"
            for model in self.models
            for row in model["parameters"]
            for flag in row["flags"]
        ]

    @property
    def verdict(self) -> Verdict:
        outcomes = self.outcomes
        if self.flags or outcomes["differs"] or outcomes["unpaired"]:
            return "fail"
        random = [row for row in self.models[0]["parameters"] if row["family"] != "constant"]
        # Constant biases alone do not vouch for weights that could not be told.
        told = [row for row in random if row["family"]] or (
            self.models[0]["parameters"] if not random else []
        )
        return "pass" if told and (outcomes["matches"] or not outcomes) else "inconclusive"


def judge(surveys: list[tuple[str, Survey]], expect: str | None, seed: int) -> ModelReport:
    """The first model is held to the scheme, and compared with the second if there is one."""
    ours, *others = (survey for _, survey in surveys)
    models = [
        {
            "source": source,
            "framework": survey.framework,
            "seeds": survey.seeds,
            "parameters": list(_rows(survey, expect if survey is ours else None)),
        }
        for source, survey in surveys
    ]
    pairs = None
    if others:
        pairs = [
            {
                "names": [p and p.name for p in (a, b)],
                "laws": [p and p.describe() for p in (a, b)],
                "outcome": a.agrees_with(b) if a and b else "unpaired",
            }
            for a, b in pair(ours.parameters, others[0].parameters)
        ]
    notes = [note for source, survey in surveys for note in _notes(source, survey)]
    return ModelReport(seed, models, expect, pairs, list(dict.fromkeys(notes)))


def _rows(survey: Survey, expect: str | None) -> Iterator[dict[str, Any]]:
    repeats = {parameter.name: words for parameter, words in copies(survey.parameters)}
    for parameter in survey.parameters:
        evidence = parameter.evidence
        flags = [repeats[parameter.name]] if parameter.name in repeats else []
        flags += [LOST_WRITE] * (parameter.name in survey.lost_writes)
        yield {
            "name": parameter.name,
            "shape": list(parameter.shape),
            "dtype": parameter.dtype,
            "layer": parameter.place.kind,
            "values": evidence.n if evidence else 0,
            "family": parameter.family,
            "law": parameter.describe(),
            "mean": evidence.mean if evidence else None,
            "std": sqrt(evidence.variance) if evidence else None,
            "schemes": list(parameter.schemes),
            "flags": flags if evidence else ["never initialized"],
            "expected": _expectation(parameter, expect) if expect else None,
        }


def _expectation(parameter: Parameter, scheme: str) -> dict[str, Any]:
    if (rule := expected(scheme, parameter.place)) is None:
        return {"law": None, "outcome": "no rule"}
    law = str(rule) if isinstance(rule, Law) else f"constant {rule:g}"
    return {"law": law, "outcome": parameter.follows(rule)}


def _notes(source: str, survey: Survey) -> Iterator[str]:
    places = [parameter.place for parameter in survey.parameters]
    if any(place.groups > 1 for place in places):
        yield "Libraries ignore groups in fan_out, and Paddle's default also does in fan_in."
    if any(place.kind == "conv_transpose" for place in places):
        yield "torch, Paddle and keras swap the fans of a transposed convolution; flax does not."
    fixed = [p.name for p in survey.parameters if p.fits and not p.varies]
    if fixed and survey.seeds > 1:
        which = ", ".join(fixed[:3]) + f" and {len(fixed) - 3} more" * (len(fixed) > 3)
        advice = "A factory may take `seed`, `key` or `rngs`."
        yield f"{source}: the seed does not change {which}. {advice}"


def show(report: ModelReport, console: Console) -> None:
    for model in report.models if report.pairs is None else report.models[: bool(report.expect)]:
        _show_model(console, model, report.expect)
    if report.pairs is not None:
        sources = [model["source"] for model in report.models]
        listing = table(*(plain(header) for source in sources for header in (source, "law")), "")
        for entry in report.pairs:
            cells = [
                cell or ""
                for side in zip(entry["names"], entry["laws"], strict=True)
                for cell in side
            ]
            listing.add_row(*map(plain, cells), _outcome(entry["outcome"]))
        console.print(listing)
    section(console, "Flagged", report.flags)
    section(console, "Notes", report.notes)
    rows = report.models[0]["parameters"]
    counts = report.outcomes or Counter(
        "identified" if row["family"] else "too few values" for row in rows
    )
    parts = [f"{outcome}: {count}" for outcome, count in counts.items()] or [
        "the model has no parameters"
    ]
    parts += [f"flagged: {len(report.flags)}"] * bool(report.flags)
    console.print()
    console.print(
        plain(report.verdict.upper(), STYLES[report.verdict]) + plain(f"  {'; '.join(parts)}")
    )


def _show_model(console: Console, model: dict[str, Any], expect: str | None) -> None:
    console.print(plain(f"{model['source']}: {model['framework']}, {model['seeds']} seeds", "bold"))
    listing = table(
        "parameter",
        "shape",
        "values",
        "law",
        *([f"{expect} expects", ""] if expect else ["scheme"]),
    )
    for row in model["parameters"]:
        cells = [row["name"], "×".join(map(str, row["shape"])), f"{row['values']:,}", row["law"]]
        if expect:
            listing.add_row(
                *map(plain, [*cells, row["expected"]["law"] or ""]),
                _outcome(row["expected"]["outcome"]),
            )
        else:
            listing.add_row(*map(plain, [*cells, ", ".join(row["schemes"])]))
    console.print(listing)


def _outcome(outcome: str) -> Any:
    return plain(outcome, AGREEMENT_STYLES.get(outcome, "dim"))
