"""The call for a case that is a sample of huge arrays.

On the device, the worker puts the case's slices among copies of the first, and takes the same
slices from the results. Slices do not depend on each other and the copies get no cotangent, so all
right values and derivatives are those of the small case.
"""

from typing import Any

import numpy as np

from weightcheck.properties.case import Case, Setting
from weightcheck.properties.spec.geometry import Geometry, Pattern
from weightcheck.properties.spec.specification import Specification

# For each dimension that is sampled: its place, its full length, and the runs that the case fills.
Plan = list[tuple[int, int, list[tuple[int, int]]]]


def at_full_size(
    operation: Specification, case: Case, passed: Case, setting: Setting, expression: str
) -> str:
    """The expression, wrapped. `passed` is the case as the convention passes it."""
    full, names = operation.full_geometry(case, setting.convention), operation.inputs(case)

    def plan_of(name: str) -> Plan:
        plan = _plan(case, full, full.patterns[name])
        if passed.arrays[name].shape == case.arrays[name].shape:
            return plan
        # A convention has dropped the dimensions inside a slice.
        kept = [k for k in range(case.arrays[name].ndim) if k not in full.reduced(operation.first)]
        return [(kept.index(place), length, runs) for place, length, runs in plan]

    inputs = ", ".join(f"({name}, {plan_of(name)})" for name in names)
    outputs = [(x.shape(full.sizes), _plan(case, full, x)) for x in full.results.values()]
    f = f"lambda {', '.join(names)}: {expression}"
    return f"at_full_size({f}, KIT, [{inputs}], {outputs}, {setting.in_place})"


def parameters(operation: Specification, case: Case) -> dict[str, Any]:
    """Those that differ at full size, such as the number of groups."""
    lengths = operation.options.keys() - {"dim"}
    return {axis: length for (axis, _), (length, _) in case.sample.items() if axis in lengths}


def _plan(case: Case, full: Geometry, pattern: Pattern) -> Plan:
    dimensions = []  # each with the parts whose product it is
    for group in pattern.dimensions:
        parts = [(axis, k) for axis in group for k in range(len(full.sizes[axis]))]
        dimensions += [[part] for part in parts] if group[0] in pattern.runs else [parts]
    plan = []
    for place, parts in enumerate(dimensions):
        if any(part in case.sample and part[0] not in pattern.blank for part in parts):
            lengths = [full.sizes[axis][k] for axis, k in parts]
            each = (
                case.sample[part][1] if part in case.sample else range(length)
                for part, length in zip(parts, lengths, strict=True)
            )
            chosen = np.ravel_multi_index(np.ix_(*each), lengths).ravel()
            runs = np.split(chosen, np.flatnonzero(np.diff(chosen) > 1) + 1)
            ends = [(int(run[0]), int(run[-1]) + 1) for run in runs]
            plan.append((place, int(np.prod(lengths)), ends))
    # The dimension that grows most comes last, so that the arrays on the way stay small.
    return sorted(plan, key=lambda step: step[1] / sum(stop - start for start, stop in step[2]))
