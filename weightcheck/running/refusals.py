"""Works out, from experiments, the domain in which a target does not raise."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice, product
from typing import Any

from weightcheck.impls.interface import Mode, Trouble
from weightcheck.properties.case import PROFILES, Case
from weightcheck.properties.domain import LENGTH_KEYS, SWITCHES, Domain, Traits
from weightcheck.properties.generation.patterns import MAX_LENGTH
from weightcheck.properties.operation import Bench
from weightcheck.properties.outcomes import OutOfPatience
from weightcheck.running.tally import Tally

COMMON = (256, 8, 4096, 768, 1024, 128, 64, 6)  # lengths, of which most kernels take one
INSIDE = "inside the domain that was worked out"  # a corner
DECLARE = "It does not raise inside this domain, where the audit went on. Declare it: {}"
STILL = "The audit went on inside {}, where the target raises for another reason."
DECLINED = "declined most cases, so the audit went on where it does not. To declare that: {}"


def is_refusal(tally: Tally) -> bool:
    """A failure that is an exception on a plain call."""
    is_plain = tally.prop.name in ("runs", "gradient", "views")
    return bool(is_plain and tally.failure and tally.failure[1].kind == "raised")


def worked_out(bench: Bench, refused: Sequence[Tally], runs: Tally | None) -> Domain | None:
    """None unless the target has raised, or declined most cases, and a domain accounts for it."""
    operation, setting = bench.operation, bench.setting
    # An interpreter's or a GPU's limits are not the target's word.
    declined = runs and runs.unsupported > runs.cases > 0 and setting.executed == "cpu"
    if not ((refused or declined) and operation.domain_keys(setting)):
        return None
    witnesses = [tally.failure for tally in refused if tally.failure]
    backward = any(violation.call.mode == "reverse" for _, violation in witnesses)
    attempts: list[tuple[Mode, ...]] = [("value", "reverse")] if backward else []
    with suppress(OutOfPatience):
        for modes in (*attempts, ("value",)):  # its backward pass may raise everywhere
            if (domain := Experiments(bench, modes).widest()) and domain != setting.domain:
                inside = replace(setting, domain=domain)
                if declined or not all(operation.in_domain(x, inside) for x, _ in witnesses):
                    return domain
    return None


@dataclass
class Experiments:
    """From a single form that the target takes, a domain is widened by one key after another."""

    bench: Bench
    modes: Sequence[Mode]
    answers: dict[int, bool] = field(default_factory=dict)  # by a case's fingerprint

    def __post_init__(self) -> None:
        self.operation, self.setting = self.bench.operation, self.bench.setting
        self.declared, self.keys = self.setting.domain, self.operation.domain_keys(self.setting)
        self.choices = {
            key: values if key in SWITCHES else self.declared[key] or values
            for key, values in self.keys.items()
            if values
        }

    def widest(self) -> Domain | None:
        if not (domain := next(filter(self.takes, self._starts()), None)):
            return None
        if "min_length" in self.keys:
            domain = self._with_all_lengths(domain)
        for key, choices in self.choices.items():
            if choices := [value for value in choices if self.declared.allows(key, value)]:
                domain = self._widened(domain, key, choices)
        return Domain({key: domain[key] for key in self.keys if key in domain})

    def takes(self, domain: Domain) -> bool | None:
        """None if there is no case in it."""
        setting = replace(self.setting, domain=domain)
        cases = list(self.operation.probes(setting)) if self._has_ranks(domain) else []
        return all(map(self._returns, cases)) if cases else None

    def _has_ranks(self, domain: Domain) -> bool:
        dims = [0 if dim is None else dim for dim in domain["dim"] or [0]]
        return any(-rank <= dim < rank for rank in domain["rank"] or [1] for dim in dims)

    def _returns(self, case: Case) -> bool:
        if case.fingerprint not in self.answers:
            self.answers[case.fingerprint] = False
            with suppress(Trouble):
                for mode in self.modes:
                    self.bench.run(self.operation.call(case, self.setting, mode, views=True))
                self.answers[case.fingerprint] = True
        return self.answers[case.fingerprint]

    def _starts(self) -> Iterator[Domain]:
        """The usual arguments in common shapes, and then whatever it takes of the sweep."""
        usual = {key: choices[0] for key, choices in self.choices.items()}
        ranks = sorted(self.choices.get("rank", [None]), key=lambda rank: rank != 2)
        lengths = dict.fromkeys(map(self.declared.length_like, COMMON))
        common = (
            usual | {"rank": rank, "dim": dim, "length": length}
            for length in (lengths if "min_length" in self.keys else [0])
            for rank, dim in product(ranks, self.choices.get("dim", [None])[:2])
        )
        quick = replace(self.setting, profile=PROFILES["quick"])
        plain = (replace(case, layouts={}) for case in islice(self.operation.cases(quick), 256))
        taken = (self.operation.traits(case, quick) for case in plain if self._returns(case))
        return map(self._point, chain(common, islice(taken, 8)))

    def _point(self, traits: Traits) -> Domain:
        domain = self.declared.but(**{key: (traits[key],) for key in self.choices})
        return domain.with_length(traits["length"]) if "min_length" in self.keys else domain

    def _widened(self, domain: Domain, key: str, choices: Sequence[Any]) -> Domain:
        answers = {value: self.takes(domain.but(**{key: (value,)})) for value in choices}
        # A dim that no rank of the domain has is no refusal.
        if False not in answers.values():
            return domain.but(**{key: self.declared[key]})
        return domain.but(**{key: tuple(x for x in choices if answers[x]) or domain[key]})

    def _with_all_lengths(self, domain: Domain) -> Domain:
        """The multiples of some step, between two ends."""

        def takes(length: int) -> bool:
            is_declared = length <= MAX_LENGTH and self.declared.allows("length", length)
            return is_declared and bool(self.takes(domain.with_length(length)))

        start = domain.shortest
        steps = (step for step in range(1, start + 1) if start % step == 0)
        step = next((step for step in steps if takes(start - step) or takes(start + step)), 0)
        if not step:
            return domain
        lengths = range(step, MAX_LENGTH + 1, step)
        place = lengths.index(start)
        low, high = _last(lengths[place::-1], takes), _last(lengths[place:], takes)
        found = low * (low > step), high * (high < lengths[-1]), step * (step > 1)
        return domain.but(**{k: (n,) * bool(n) for k, n in zip(LENGTH_KEYS, found, strict=True)})


def _last(lengths: range, takes: Callable[[int], bool]) -> int:
    """The end of the run that is taken. Two neighbours are tried, since one may be a power of 2."""

    def refuses(place: int) -> bool:
        return not all(map(takes, lengths[max(place - 1, 0) : place + 1]))

    if not refuses(len(lengths) - 1):
        return lengths[-1]
    return lengths[max(bisect_left(range(len(lengths)), True, key=refuses) - 1, 0)]


def merge(
    tallies: dict[str, Tally],
    failures: list[Tally],
    tallies_inside: dict[str, Tally],
    failures_inside: Sequence[Tally],
    domain: Domain,
) -> list[str]:
    """Adds what the audit inside the domain has found, and gives back any notes."""
    refused = [tally for tally in failures if is_refusal(tally)]
    still = {_message(tally) for tally in failures_inside if is_refusal(tally)}
    refused = [tally for tally in refused if _message(tally) not in still]  # by the domain
    for tally in refused:
        tally.cause = (STILL if still else DECLARE).format(domain)
        tally.domain = None if still else domain

    same: dict[Tally, Tally] = {}  # each failure inside, or the earlier one that stands for it
    for tally in failures_inside:
        if tally.prop.name != "outside_domain":  # the user has not declared this one
            earlier = [other for other in failures if other.prop.name == tally.prop.name]
            same[tally] = next((other for other in earlier if other not in refused), tally)
            tally.found_by = "further"
            tally.corners |= {INSIDE} if earlier else set()
    new = [tally for tally, kept in same.items() if tally is kept]
    for tally in new:
        tally.follows = tally.follows and same.get(tally.follows)
    failures += new

    for name, tally in tallies_inside.items():
        old = tallies.get(name)
        # Declined cases must go on counting against the verdict.
        if tally in new and not old:
            tallies[name] = tally
        elif old and not old.failure and (tally in new or (refused and tally.cases > old.cases)):
            tally.unsupported += old.unsupported
            tally.obstacle = tally.obstacle or old.obstacle * bool(old.unsupported)
            tallies[name] = tally
    # No domain describes an instance norm, say, which goes on declining inside the nearest one.
    is_described = (runs := tallies_inside.get("runs")) and not runs.unsupported
    return [DECLINED.format(domain)] if is_described and not any(map(is_refusal, failures)) else []


def _message(tally: Tally) -> str:
    return tally.failure[1].message if tally.failure else ""
