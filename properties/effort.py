"""What calls on a target cost. It is counted, not timed, so that a seed gives the same findings."""

from dataclasses import dataclass, field

from weightcheck.properties.case import Case
from weightcheck.properties.operation import Bench

TO_COMPILE = 30


@dataclass
class Effort:
    """In calls on tiny arrays."""

    bench: Bench
    spent: float = 0.0
    compiled: set[str] = field(default_factory=set)

    def cost(self, case: Case) -> float:
        is_new = self.bench.setting.framework.compiles and _form(case) not in self.compiled
        return self.bench.operation.effort(case) + TO_COMPILE * is_new

    def spend_on(self, case: Case) -> None:
        self.spent += self.cost(case)
        self.compiled.add(_form(case))


def _form(case: Case) -> str:
    return repr(([x.shape for x in case.arrays.values()], case.parameters, case.sample))
