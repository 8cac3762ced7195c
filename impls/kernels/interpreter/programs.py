"""Runs the programs of a launch in step, many at a time.

Programs that branch differently part into groups, which take turns block by block. That is one of
the orders in which a GPU may run them, and it lets a program wait for another's lock.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, prod
from typing import Any

import numpy as np

from weightcheck.impls.kernels.interpreter.arithmetic import COMPUTING, Rule, in_full
from weightcheck.impls.kernels.interpreter.memory import ADDRESSING, DeviceMemory
from weightcheck.impls.kernels.interpreter.parsing import (
    BasicBlock,
    Instruction,
    Region,
    elements_in,
)

IN_STEP = 2**17  # elements of the largest value, for all programs that start together
WITH_LOCKS = 128  # programs that start together, if they may have to take turns
# A launch may run so many instructions, and some more for each element of its tensors. So a loop
# that never ends is given up, and one that has data to go through is not.
INSTRUCTIONS, FOR_EACH_ELEMENT = 2**17, 64
LONGEST_LAUNCH = 240  # seconds

# What instructions take beside their operands.
UNSPOKEN = {
    "tt.load": ["memory"],
    "tt.store": ["memory"],
    "tt.atomic_rmw": ["memory", "program x"],
    "tt.atomic_cas": ["memory", "program x"],
}


@dataclass(frozen=True)
class Step:
    rule: Rule
    operands: list[str]
    results: list[str]
    spent: list[str]  # the values that no later step needs


class Routine:
    """A kernel, or the function with which it combines two elements."""

    def __init__(self, region: Region) -> None:
        self.region, self.parameters = region, region["^bb0"].parameters
        self.uses = Counter(name for block in region.values() for name in names_used(block))
        self.steps = {label: list(self.steps_of(block)) for label, block in region.items()}
        self.allowance = self.deadline = inf

    def steps_of(self, block: BasicBlock) -> Iterator[Step]:
        left, own = self.uses.copy(), set()
        for op in block.instructions:
            operands = operands_of(op)
            left.subtract(operands)
            own.update(op.results)
            op = op if any(map(self.uses.get, op.results)) else replace(op, results=[])
            spent = [name for name in {*operands} & own if not left[name]]
            yield Step(rule_for(op), operands, op.results, spent)

    def run(self, known: dict[str, Any], count: int) -> list[Any]:
        """What it returns for each of so many programs."""
        groups, returned = deque([("^bb0", known, np.arange(count))]), list[Any]()
        while groups:
            label, known, programs = groups.popleft()
            self.go_through(label, known)
            for (next_label, passed), its, members in self.exits(label, known, programs):
                carried = [its[name] for name in passed]
                if next_label:
                    its.update(zip(self.region[next_label].parameters, carried, strict=True))
                    groups.append((next_label, its, members))
                elif len(members) == count:
                    return carried
                else:
                    returned = returned or [np.empty(count, x.dtype) for x in carried]
                    for whole, part in zip(returned, carried, strict=True):
                        whole[members] = part
        return returned

    def go_through(self, label: str, known: dict[str, Any]) -> None:
        self.allowance -= 1 + len(self.steps[label])
        if self.allowance < 0 or time.monotonic() > self.deadline:
            raise NotImplementedError("a launch that takes this many steps is not interpreted")
        for step in self.steps[label]:
            found = step.rule(*[known[name] for name in step.operands])
            if step.results:
                found = found if isinstance(found, list) else [found]
                known.update(zip(step.results, found, strict=True))
            for name in step.spent:
                del known[name]

    def exits(self, label: str, known: dict[str, Any], programs: Any) -> Iterator[Any]:
        """Each exit that some programs take, with their values."""
        block = self.region[label]
        taken = known[block.condition[0]] if block.condition else np.True_
        if taken.all() or not taken.any():
            yield block.exits[not taken.all()], known, programs
            return
        for way, chosen in zip(block.exits, (taken, ~taken), strict=True):
            varying = {k: x[chosen] for k, x in known.items() if k != "memory" and len(x) > 1}
            yield way, known | varying, programs[chosen]


class InterpretedKernel(Routine):
    @cached_property
    def together(self) -> int:
        """How many programs start at once."""
        ops = [op for block in self.region.values() for op in block.instructions]
        most = WITH_LOCKS if any(op.name == "tt.atomic_cas" for op in ops) else IN_STEP
        return min(most, max(1, IN_STEP // max(map(elements_in, ops), default=1)))

    def launch(
        self, grid: tuple[int, int, int], arguments: list[Any], memory: DeviceMemory
    ) -> None:
        pairs = zip(self.parameters.items(), arguments, strict=True)
        known: dict[str, Any] = {name: np.array([x]).astype(of.dtype) for (name, of), x in pairs}
        known["memory"] = memory
        for axis, length in zip("xyz", grid, strict=True):
            known[f"programs {axis}"] = np.array([length], np.int32)
        elements = sum(x.size // x.itemsize for x in memory.allocations.values())
        self.deadline = time.monotonic() + LONGEST_LAUNCH
        for first in range(0, prod(grid), self.together):
            self.allowance = INSTRUCTIONS + FOR_EACH_ELEMENT * elements
            numbers = np.arange(first, min(first + self.together, prod(grid)))
            places = zip("zyx", np.unravel_index(numbers, grid[::-1]), strict=True)
            own = {f"program {axis}": place.astype(np.int32) for axis, place in places}
            with np.errstate(all="ignore"):
                self.run(known | own, len(numbers))


def operands_of(op: Instruction) -> list[str]:
    if op.name in ("tt.get_program_id", "tt.get_num_programs"):
        return [f"{'programs' if 'num' in op.name else 'program'} {op.kind}"]
    return [*UNSPOKEN.get(op.name, []), *op.operands, *captured_by(op.region)]


def names_used(block: BasicBlock) -> list[str]:
    names = [name for op in block.instructions for name in operands_of(op)]
    return [*names, *block.condition, *(name for _, passed in block.exits for name in passed)]


def captured_by(region: Region) -> list[str]:
    """The compiler moves constants out of a region."""
    blocks = region.values()
    own = {name for block in blocks for name in block.parameters}
    own |= {name for block in blocks for op in block.instructions for name in op.results}
    return sorted({name for block in blocks for name in names_used(block)} - own)


def rule_for(op: Instruction) -> Rule:
    """One that cannot be run fails only if it is reached."""
    try:
        if op.name not in RULES:
            what = "inline assembly" if "inline_asm" in op.name else op.name
            raise NotImplementedError(f"{what} cannot be interpreted")
        return RULES[op.name](op)
    except NotImplementedError as error:
        reason = str(error)

    def refuse(*_: Any) -> None:
        raise NotImplementedError(reason)

    return refuse


def with_region(apply: Callable[[Instruction, Rule, list[Any]], Any]) -> Callable[..., Rule]:
    """The rule of an instruction that applies its region to the elements of its operands."""

    def rule_of(op: Instruction) -> Rule:
        routine, count = Routine(op.region), len(op.operands)
        names = [*routine.parameters, *captured_by(op.region)]

        def rule(*operands: Any) -> Any:
            def combine(*blocks: Any) -> list[Any]:
                """Each element is a program."""
                shape, size = blocks[0].shape, blocks[0].size
                flat = [*(x.reshape(size) for x in blocks), *operands[count:]]
                found = routine.run(dict(zip(names, flat, strict=True)), size)
                return [(x if len(x) == size else x.repeat(size)).reshape(shape) for x in found]

            blocks = np.broadcast_arrays(*(in_full(x, op.types[0]) for x in operands[:count]))
            return apply(op, combine, list(blocks))

        return rule

    return rule_of


def reduction(op: Instruction, combine: Rule, blocks: list[Any]) -> list[Any]:
    """As a tree. Every length is a power of two."""
    axis = 1 + int(op.attribute("axis"))
    # With that axis outermost, both halves lie in one piece.
    blocks = [np.ascontiguousarray(x.swapaxes(0, axis)) for x in blocks]
    while half := len(blocks[0]) // 2:
        blocks = combine(*(x[:half] for x in blocks), *(x[half:] for x in blocks))
    return [x.swapaxes(0, axis).squeeze(axis) for x in blocks]


def prefix_scan(op: Instruction, combine: Rule, blocks: list[Any]) -> list[Any]:
    axis, way = 1 + int(op.attribute("axis")), -1 if op.attribute("reverse") == "true" else 1
    blocks, reach = [x.swapaxes(0, axis)[::way] for x in blocks], 1
    while reach < len(blocks[0]):
        later = combine(*(x[:-reach] for x in blocks), *(x[reach:] for x in blocks))
        blocks = [np.concatenate([x[:reach], rest]) for x, rest in zip(blocks, later, strict=True)]
        reach *= 2
    return [x[::way].swapaxes(0, axis) for x in blocks]


def mapping(op: Instruction, combine: Rule, blocks: list[Any]) -> Any:
    if op.attribute("pack") != "1":
        raise NotImplementedError("map_elementwise over packs cannot be interpreted")
    return combine(*blocks)


RULES: dict[str, Callable[[Instruction], Rule]] = {
    **COMPUTING,
    **ADDRESSING,
    **dict.fromkeys(("tt.get_program_id", "tt.get_num_programs"), lambda op: lambda x: x),
    "tt.reduce": with_region(reduction),
    "tt.scan": with_region(prefix_scan),
    "tt.map_elementwise": with_region(mapping),
}
