"""Operations that renorm one stored tensor. They borrow renorm's cases, range and shrinking."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice

from weightcheck.oracles.expected import Expected
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.checks.basic import refuses, with_nan
from weightcheck.properties.operation import Pass, Property
from weightcheck.properties.ops.renorm import Renorm
from weightcheck.properties.stateful.operation import Stateful
from weightcheck.properties.strategies import examples
from weightcheck.properties.trial import Trial

# JAX runs these eagerly and compiles each step for each new shape, so it sees one shape in EVERY.
EVERY, MANY = 3, 5


class Renormed(Stateful):
    """A case's first array is the tensor, and its parameters are renorm's."""

    renorm: Renorm

    def renorm_cases(self, setting: Setting) -> Iterator[Case]:
        setting = replace(setting, order=0)
        drawn = filter(None, examples(self.renorm.search_space(setting), setting.seed))
        cases = chain(self.renorm.cases(setting), islice(drawn, setting.profile.draws))
        if not setting.framework.compiles:
            return cases
        # Every case of some shapes, and of those on which the sweep tries all patterns and scales.
        groups = enumerate(list(group) for _, group in groupby(cases, lambda c: c.first.shape))
        return chain.from_iterable(g for k, g in groups if k % EVERY == 0 or len(g) > MANY)

    def as_renorm(self, case: Case) -> Case:
        return Case({"x": case.first}, case.parameters)

    def is_valid(self, case: Case, setting: Setting) -> bool:
        valid = self.renorm.is_valid(self.as_renorm(case), setting)
        return valid and case.parameters["p"] in self.renorm.options["p"].choices

    def in_range(self, case: Case, setting: Setting) -> bool:
        return self.is_valid(case, setting) and self.renorm.in_range(self.as_renorm(case), setting)

    def slice_length(self, case: Case, setting: Setting) -> int:
        return self.renorm.slice_length(self.as_renorm(case), setting)

    def passes(self, setting: Setting) -> Sequence[Pass]:
        return self.renorm.passes(setting)

    def right(self, trial: Trial) -> Expected:
        return trial.once(self._right)

    def _right(self, trial: Trial) -> Expected:
        case = self.as_renorm(trial.case)
        return self.renorm.answer(case, trial.setting, "value")["value"][0]

    def refuses_negative_limit(self) -> Property:
        def cases(setting: Setting) -> Iterator[Case]:
            yield self.example(setting).with_parameters(maxnorm=-1.0)

        return refuses("invalid_maxnorm", "a negative maxnorm", cases)

    def each_with_nan(self, setting: Setting) -> list[Case]:
        return [with_nan(self.example(setting), name) for name in ("x", "maxnorm")]

    def example(self, setting: Setting) -> Case:
        x = setting.format.round([[3, 4]])
        return Case({"x": x}, {"p": 2.0, "dim": 0, "maxnorm": 1.0})
