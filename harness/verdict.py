"""What keeps a run from passing, beside its findings. Each reason is a sentence."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from weightcheck.records import Report, Result

JUDGED = ("pass", "warn", "fail")
NAMED = 5  # targets, up to which a sentence names them all


def why_strict_fails(report: "Report") -> Iterator[str]:
    if not report.strict:
        return
    if report.orphans:
        yield (
            f"--strict fails on the baseline's entries for {listed(report.orphans)}, which no "
            "configured target matches. Drop them with --update-baseline --prune."
        )
    # A baseline accepts the refusals that it has seen, and fails on any more.
    unaccepted = {
        s.target
        for s in report.summaries
        if s.own and (not report.baseline or s.target in report.newcomers)
    }
    for r in _calls(report):
        # An interpreter's or a GPU's limits are not the target's word.
        if r.target in unaccepted and r.executed == "cpu" and r.cases and r.unsupported:
            yield (
                f"--strict fails since {r.target} declined {r.unsupported} of "
                f"{r.cases + r.unsupported} cases of the working range in {r.dtype}."
            )


def why_inconclusive(report: "Report") -> Iterator[str]:
    """The gaps that matter. A built-in that lacks a dtype is none, if another was checked in it."""
    yield from (f"weightcheck itself failed {where}." for where in report.internal_errors)
    if report.renamed:
        yield (
            f"The baseline has nothing on {listed(report.renamed)}, and has entries for "
            f"{listed(report.orphans)} that no target matches. After a renaming, change the name "
            "in the baseline too, or start afresh with --update-baseline --prune."
        )
    if report.interrupted:
        return
    tiny = {s.target for s in report.summaries if s.only_tiny}
    for (target, what), checked in _asked_for(report).items():
        if not any(checked):
            little = "Nothing but tiny inputs" if target in tiny else "Nothing"
            words = (little, "was checked", target and f"of {target}", what)
            yield f"{' '.join(filter(None, words))}."


def _asked_for(report: "Report") -> dict[tuple[str, str], list[bool]]:
    """Whether each audit checked anything, by the user's own target and by what was named."""
    results = {(r.target, r.dtype, r.property): r for r in report.results}
    asked = defaultdict(list)
    for s in report.summaries:
        checked, target = s.status in JUDGED and not s.only_tiny, s.target if s.own else ""
        # Another shard may have the dtype or the target that can be checked.
        if "dtype" in s.named and (s.own or not report.shard):
            asked[target, f"in {s.dtype}"].append(checked)
        elif s.own and not report.shard:
            asked[target, ""].append(checked)
        for name in s.named if checked else ():
            if r := results.get((s.target, s.dtype, name)):
                hidden = s.status == "fail" and not r.unsupported  # by an error that is accepted
                what = f"for the {name.replace('_', ' ')}"
                asked[target, what].append(r.status in JUDGED or hidden)
    return asked


def share_judged(report: "Report") -> float:
    """Of the working range's cases. The rest were declined."""
    judged, declined = (
        sum(getattr(r, n) for r in _calls(report)) for n in ("cases", "unsupported")
    )
    return float(judged / (judged + declined)) if declined else 1.0


def _calls(report: "Report") -> list["Result"]:
    return [result for result in report.results if result.property == "runs"]


def listed(names: list[str]) -> str:
    return ", ".join(names[:NAMED]) + ", …" * (len(names) > NAMED)
