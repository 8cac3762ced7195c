"""Loads, stores and atomics.

A pointer holds, above its address, the number of the storage that it came from. So an access
outside that storage is seen however far off it lands: a load gives poison, and a store is a fault.
"""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightcheck.impls.guard_bands import check_guard_bands
from weightcheck.impls.interface import FILLER
from weightcheck.impls.kernels.interpreter.arithmetic import ELEMENTWISE, Rule, in_full
from weightcheck.impls.kernels.interpreter.parsing import Instruction

ADDRESS_BITS = 52
ATOMICS: dict[str, Rule] = {
    "fadd": np.add,
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "umax": ELEMENTWISE["arith.maxui"],
    "umin": ELEMENTWISE["arith.minui"],
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exch": lambda old, new: new,
}


@dataclass(frozen=True)
class Allocation:
    name: str
    start: int
    size: int  # in bytes
    itemsize: int


@dataclass(frozen=True)
class Access:
    """The part of an instruction that goes to one allocation."""

    name: str
    cells: Any
    index: Any
    mask: Any
    strays: Any  # the mask of what lies outside, if anything does

    def check_writing(self) -> None:
        if self.strays is not None:
            before = self.index < 0
            check_guard_bands(self.strays & before, self.strays & ~before, self.name)


class DeviceMemory:
    def __init__(self) -> None:
        self.allocations: dict[int, Allocation] = {}  # by their numbers, from 1

    def pointer_to(self, tensor: Any, name: str) -> int:
        """Triton takes anything that has an address, with or without a storage to bound it."""
        whole = getattr(tensor, "base", tensor)  # of triton.reinterpret
        if not hasattr(whole, "untyped_storage"):
            return tensor if isinstance(tensor, int) else int(tensor.data_ptr())
        storage = whole.untyped_storage()
        new = Allocation(name, storage.data_ptr(), storage.nbytes(), whole.dtype.itemsize)
        same = (
            k for k, x in self.allocations.items() if (x.start, x.size) == (new.start, new.size)
        )
        number = next(same, len(self.allocations) + 1)
        self.allocations.setdefault(number, new)
        return (number << ADDRESS_BITS) + int(tensor.data_ptr())

    def accesses(self, pointers: Any, mask: Any, dtype: Any) -> Iterator[Access]:
        low, high = int(pointers.min()), int(pointers.max())
        if (number := low >> ADDRESS_BITS) and number == high >> ADDRESS_BITS:
            yield self.access(number, pointers, mask, dtype, low, high)
            return
        pointers, mask = np.broadcast_arrays(pointers, mask)
        numbers = pointers >> ADDRESS_BITS
        for number in np.unique(numbers[mask]).tolist():
            own = mask & (numbers == number)
            low, high = int(pointers[own].min()), int(pointers[own].max())
            yield self.access(number, np.where(own, pointers, low), own, dtype, low, high)

    def access(
        self, number: int, pointers: Any, mask: Any, dtype: Any, low: int, high: int
    ) -> Access:
        width = dtype.itemsize
        if number:
            own = self.allocations.get(number, Allocation("every tensor", 0, 0, width))
        else:  # it was read from a table of addresses, and has no known bounds
            own = Allocation("", low, high + width - low, width)
        if width > own.itemsize and (mask & (pointers % width != 0)).any():
            raise RuntimeError(f"a misaligned address in {own.name}")
        first, count = (number << ADDRESS_BITS) + own.start, own.size // width
        index = (pointers - first) >> (width.bit_length() - 1)
        strays = None
        if low < first or high >= first + count * width:
            strays = mask & (index.view(np.uint64) >= count)
        raw: Any = (ctypes.c_char * (count * width)).from_address(own.start)
        cells = np.frombuffer(raw, dtype) if count else np.zeros(1, dtype)
        return Access(own.name, cells, index, mask, strays if np.any(strays) else None)


def load_rule(op: Instruction) -> Rule:
    dtype = op.types[0].pointee
    # A maximum ignores NaN, and a product with zero hides a number, so there are both.
    spoilers = np.array([FILLER, 1 if dtype.kind in "ib" else np.nan]).astype(dtype)
    zero = np.zeros((), dtype)  # what NVIDIA's code leaves in a masked lane without `other`

    def gather(memory: DeviceMemory, pointers: Any, mask: Any = True, other: Any = zero) -> Any:
        for access in memory.accesses(pointers, mask, dtype):
            found = access.cells.take(access.index, mode="clip")
            if access.strays is not None:
                beyond = access.index - len(access.cells)
                found = np.where(access.strays, spoilers[beyond % 2], found)
            other = found if access.mask is True else np.where(access.mask, found, other)
        return np.broadcast_to(other, pointers.shape) if other is zero else other

    return gather


def store_rule(op: Instruction) -> Rule:
    def scatter(memory: DeviceMemory, pointers: Any, new: Any, mask: Any = True) -> None:
        for access in memory.accesses(pointers, mask, new.dtype):
            access.check_writing()
            index, stored, chosen = np.broadcast_arrays(access.index, new, access.mask)
            if np.all(access.mask):
                access.cells[index] = stored
            else:
                access.cells[index[chosen]] = stored[chosen]

    return scatter


def atomic_rule(op: Instruction) -> Rule:
    is_swap = op.name == "tt.atomic_cas"
    update = (lambda old, x, new: np.where(old == x, new, old)) if is_swap else ATOMICS[op.kind]

    def in_turn(memory: DeviceMemory, programs: Any, pointers: Any, *operands: Any) -> Any:
        """Each program and each element acts, also where all of them do the same."""
        count, dtype = 1 + is_swap, operands[0].dtype
        shape = (len(programs), *op.types[-1].shape)
        mask = operands[count] if len(operands) > count else True
        seen = np.zeros(shape, dtype)
        for access in memory.accesses(in_full(pointers, op.types[-1]), mask, dtype):
            access.check_writing()
            chosen = np.broadcast_to(access.mask, shape)
            index, *given = (
                np.broadcast_to(x, shape)[chosen] for x in (access.index, *operands[:count])
            )
            if not op.results and isinstance(update, np.ufunc):
                update.at(access.cells, index, *given)
                continue
            old = np.empty(len(index), dtype)
            for turn in distinct_turns(index):
                old[turn] = access.cells[index[turn]]
                access.cells[index[turn]] = update(old[turn], *(x[turn] for x in given))
            seen[chosen] = old
        return seen

    return in_turn


def distinct_turns(index: Any) -> list[Any]:
    """The positions of each value's first occurrence, then those of its second, and so on."""
    order = np.argsort(index, kind="stable")
    occurrence = np.arange(len(index)) - np.searchsorted(index[order], index[order])
    ends = np.cumsum(np.bincount(occurrence))[:-1]
    return np.split(order[np.argsort(occurrence, kind="stable")], ends)


def pointer_rule(op: Instruction) -> Rule:
    width = np.int64(op.types[0].pointee.itemsize)
    return lambda pointers, offsets: pointers + offsets * width


ADDRESSING: dict[str, Callable[[Instruction], Rule]] = {
    "tt.addptr": pointer_rule,
    "tt.load": load_rule,
    "tt.store": store_rule,
    "tt.atomic_rmw": atomic_rule,
    "tt.atomic_cas": atomic_rule,
}
