"""The verdict of a run, and in sentences what keeps it from passing beside its findings."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from weightcheck.report.records import JUDGED, Finding, Result, Shard, Summary, Verdict

NAMED = 5  # targets, up to which a sentence names them all


@dataclass(repr=False)
class Run:
    """All the records of one run."""

    seed: int
    profile: str
    device: str
    strict: bool
    timeout: float
    environment: dict[str, Any]
    targets: list[dict[str, Any]]
    summaries: list[Summary] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    disagreements: list[dict[str, Any]] = field(default_factory=list)
    interrupted: bool = False
    complete: bool = True  # false if a shard is missing, or a replay could not reach a finding
    command: str = ""  # that made this report
    fixed: list[dict[str, Any]] = field(default_factory=list)  # a baseline's findings that are gone
    notes: list[str] = field(default_factory=list)  # on what the run left out
    baseline: str | None = None  # the file that the run was compared with
    shard: Shard | None = None
    orphans: list[str] = field(default_factory=list)  # a baseline's targets that are not configured
    newcomers: list[str] = field(default_factory=list)  # the run's targets that the baseline lacks
    renamed: list[str] = field(default_factory=list)  # those of them with an orphan's operation
    internal_errors: list[str] = field(default_factory=list)  # where weightcheck itself failed

    @property
    def failing(self) -> list[Finding]:
        """The findings that fail the run."""
        return [f for f in self.findings if not f.known and (f.severity == "error" or self.strict)]

    @property
    def verdict(self) -> Verdict:
        if self.failing or any(why_strict_fails(self)):
            return "fail"
        checked = any(s.status in JUDGED and not s.only_tiny for s in self.summaries)
        whole = self.complete and not self.interrupted and not any(why_inconclusive(self))
        return "pass" if checked and whole else "inconclusive"

    @property
    def reasons(self) -> list[str]:
        """What keeps the run from passing, beside its findings."""
        return [*why_strict_fails(self), *why_inconclusive(self)]

    @property
    def ok(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.ok


def why_strict_fails(report: Run) -> Iterator[str]:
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
    declared = {target["name"] for target in report.targets if target.get("domain")} & unaccepted
    whole = {(r.target, r.dtype) for r in _calls(report) if r.cases and not r.unsupported}
    for r in report.results:
        # A target may have no derivatives at all, which is no refusal.
        in_domain = r.property == "views" or (r.property == "gradient" and r.cases)
        is_claimed = r.property == "given_shapes" or (r.target in declared and in_domain)
        if is_claimed and r.unsupported and r.executed == "cpu" and (r.target, r.dtype) in whole:
            yield (
                f"--strict fails since {r.target} declined cases of {r.property} in {r.dtype} "
                "that --domain or --shape claims for it."
            )


def why_inconclusive(report: Run) -> Iterator[str]:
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


def _asked_for(report: Run) -> dict[tuple[str, str], list[bool]]:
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


def share_judged(report: Run) -> float:
    """Of the working range's cases. The rest were declined."""
    judged, declined = (
        sum(getattr(r, n) for r in _calls(report)) for n in ("cases", "unsupported")
    )
    return float(judged / (judged + declined)) if declined else 1.0


def _calls(report: Run) -> list[Result]:
    return [result for result in report.results if result.property == "runs"]


def listed(names: list[str]) -> str:
    return ", ".join(names[:NAMED]) + ", …" * (len(names) > NAMED)
