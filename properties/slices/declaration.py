"""A slice operation, equipped with shrinking, diagnosis and measurements."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.expected import MUCH
from weightcheck.oracles.formats import FLOAT64, Array
from weightcheck.oracles.screen import Factor, cleared
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.operation import Move
from weightcheck.properties.outcomes import Violation
from weightcheck.properties.slices import causes, measurements, moves, rivals
from weightcheck.properties.slices.operation import SliceOperation
from weightcheck.properties.trial import Bench, Trial

ORDINARY = 32  # within this factor of 1, no format's squares or cubes overflow or underflow


class SliceDeclaration(SliceOperation):
    def shared_cases(self, setting: Setting) -> Iterable[Case]:
        yield self.scaled_to(setting, [[3.0, 4.0], [0.3, -0.4]], 1.0)
        yield self.scaled_to(setting, [[3e-4, 4e-4]], 2e-4)
        yield self.scaled_to(setting, [[0, 0]], 1.0)
        for p in self.orders[1:]:
            yield self.scaled_to(setting, [[3, -4]], 0.1, p)

    def corners(self, case: Case, setting: Setting) -> Iterator[str]:
        slicing = self.slicing(case, setting.convention)
        size = np.abs(case.first.astype(np.float64))
        peak, norm = size.max(slicing.reduced), np.sqrt((size * size).sum(slicing.reduced))
        corners = {
            "a zero slice": (peak == 0).any(),
            "small values": ((peak > 0) & (peak < 1 / ORDINARY)).any(),
            "large values": (norm > ORDINARY).any(),
            "long slices": slicing.length > ORDINARY,
            "many slices": slicing.count > 4 * ORDINARY,
            "p≠2": case.parameters.get("p", 2) != 2,
            "maxnorm=0": case.parameters.get("maxnorm") == 0,
        }
        return (name for name, inside in corners.items() if inside)

    def factor(self, case: Case, setting: Setting) -> tuple[Factor, Convention] | None:
        """What each slice is multiplied by, if that follows from its 2-norm."""
        return None

    def clears(self, case: Case, setting: Setting, result: Array) -> bool:
        if setting.format is FLOAT64 or not (scaling := self.factor(case, setting)):
            return False
        factor, convention = scaling
        question = self.question(case, setting, "value")
        y = self.slicing(case, setting.convention).rows(result)
        sure = cleared(question.inputs[0], y, factor, setting.format, convention)
        if not sure.any():
            return False
        if sure.all():
            return True
        rest = replace(question, inputs=[x[~sure] for x in question.inputs])
        (right,) = self.oracle.fast(rest, "value", "blocked")
        return bool(right.admits(y[~sure]).all() and right.vague.sum() <= MUCH * y.size)

    def moves(self, setting: Setting) -> Sequence[Move]:
        return moves.moves(self, setting)

    def rivals(self, bench: Bench) -> Iterable[Convention]:
        return rivals.rivals(self, bench)

    def likely_cause(self, bench: Bench, case: Case, violation: Violation, explained: bool) -> str:
        return "" if explained else causes.likely_cause(self, Trial(bench, case), violation)

    def measure(self, bench: Bench) -> dict[str, Any]:
        return measurements.measure(self, bench)
