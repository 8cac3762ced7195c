"""Interprets a Pallas kernel with memory as the Triton back end addresses it.

There a ref is a bare pointer into the whole array: an index is added to the block's start, and only
a mask keeps it inside. JAX's interpreter pads each block instead, as a TPU does, and so hides every
overrun. Standalone scripts quote this.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax._src.pallas.core import GridAxis, grid_env
from jax._src.pallas.primitives import uninitialized_value
from jax._src.pallas.triton.lowering import triton_lowering_rules
from jax._src.state.indexing import NDIndexer
from jax.experimental import io_callback
from jax.experimental import pallas as pl
from jax.extend.core import Literal

from weightcheck.impls.guard_bands import Overrun

CALLS = ("jit", "closed_call", "eval_jaxpr", "custom_jvp_call", "remat2")
BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
# Overruns are marked side by side, since XLA takes long to compile a reduction for each access.
LANES = 2048


class NotForTriton(Exception):
    """That back end would refuse the kernel."""


@dataclass(frozen=True)
class Block:
    """What a ref stands for in one program."""

    name: str
    buffer: int
    mapping: Any
    starts: Sequence[Any]


@jax.tree_util.register_dataclass
@dataclass
class Memory:
    buffers: list[Array]  # flat
    marks: Array  # in each lane, the number of an overrun that was made, or 0


def interpret_as_triton(*inputs: Array, jaxpr: Any, grid_mapping: Any, **call: Any) -> list[Array]:
    """The outputs of a pallas_call. As it runs, an overrun raises."""
    grid, mappings = grid_mapping.grid, grid_mapping.block_mappings
    spaces = [type(mapping.transformed_block_aval.memory_space) for mapping in mappings]
    has_scratch_or_scalars = len(jaxpr.invars) > len(mappings)
    if has_scratch_or_scalars or grid_mapping.num_dynamic_grid_bounds or call["mesh"]:
        raise NotForTriton
    if any("mosaic" in space.__module__ for space in spaces):  # of a TPU, or of Mosaic GPU
        raise NotForTriton

    outputs = [mapping.array_aval for mapping in grid_mapping.block_mappings_output]
    arrays = [*inputs, *(uninitialized_value(x.shape, x.dtype) for x in outputs)]
    shared = {len(inputs) + output: source for source, output in call["input_output_aliases"]}
    places = [shared.get(k, k) for k in range(len(arrays))]
    names = jaxpr.debug_info.arg_names or [""] * len(mappings)
    launch = Launch(jaxpr.debug_info.func_name, grid_mapping.grid_names or ())

    def program(number: Array, memory: Memory) -> Memory:
        ids = [number // prod(grid[axis + 1 :]) % size for axis, size in enumerate(grid)]
        blocks = [
            Block(name or mapping.origin, place, mapping, starts_of(mapping, ids))
            for name, place, mapping in zip(names, places, mappings, strict=True)
        ]
        own = [axis for axis in range(len(grid)) if axis not in grid_mapping.vmapped_dims]
        with grid_env(tuple(GridAxis(ids[axis], grid[axis]) for axis in own)):
            return launch.run(jaxpr, blocks, memory)[1]

    buffers = [x.ravel() if x.size else jnp.zeros(1, x.dtype) for x in arrays]
    memory = Memory(buffers, jnp.zeros(LANES, "int32"))
    memory = lax.fori_loop(np.int32(0), np.int32(prod(grid)), program, memory)
    io_callback(launch.check, None, memory.marks)
    results = [memory.buffers[place][: x.size] for place, x in zip(places, arrays, strict=True)]
    return [y.reshape(x.shape) for y, x in zip(results, arrays, strict=True)][len(inputs) :]


def starts_of(mapping: Any, ids: Sequence[Array]) -> Any:
    for size in mapping.block_shape:
        if not isinstance(size, pl.Blocked | pl.Squeezed | pl.Element):
            raise NotForTriton
        if isinstance(size, pl.Element) and any(size.padding):
            raise NotForTriton
    return mapping.compute_start_indices_interpret(ids)


class Launch:
    """Traces a kernel's steps, with its memory passed from each to the next."""

    def __init__(self, kernel: str, axis_names: Sequence[Any]) -> None:
        self.kernel, self.axis_names = kernel, axis_names
        self.overruns: list[str] = []  # each that the kernel could make

    def check(self, marks: Any) -> None:
        if number := np.asarray(marks).max():
            raise Overrun(f"{self.overruns[number - 1]} in {self.kernel}")

    def run(self, jaxpr: Any, operands: Sequence[Any], memory: Memory) -> tuple[list[Any], Memory]:
        values = dict(zip(jaxpr.constvars, getattr(jaxpr, "consts", ()), strict=True))
        values |= zip(jaxpr.invars, operands, strict=True)

        def read(atoms: Any) -> list[Any]:
            return [x.val if isinstance(x, Literal) else values[x] for x in atoms]

        for step in jaxpr.eqns:
            with step.ctx.manager:
                results, memory = self.take(step, read(step.invars), memory)
            values |= zip(step.outvars, results, strict=False)
        return read(jaxpr.outvars), memory

    def take(self, step: Any, operands: list[Any], memory: Memory) -> tuple[list[Any], Memory]:
        primitive, parameters = step.primitive, step.params
        if primitive not in triton_lowering_rules:
            raise NotForTriton
        if primitive.name in CALLS:
            return self.run(parameters.get("jaxpr") or parameters["call_jaxpr"], operands, memory)
        if primitive.name == "axis_index" and parameters["axis_name"] in self.axis_names:
            return [pl.program_id(self.axis_names.index(parameters["axis_name"]))], memory
        if primitive.name == "cond":
            branches = [partial(self.run, each, operands[1:]) for each in parameters["branches"]]
            return lax.switch(operands[0], branches, memory)
        if primitive.name in ("scan", "while"):
            return self.loop(step, operands, memory)
        if operands and isinstance(operands[0], Block):
            return self.access(step, operands, memory)
        result = primitive.bind(*operands, **primitive.get_bind_params(parameters))
        return result if primitive.multiple_results else [result], memory

    def loop(self, step: Any, operands: list[Any], memory: Memory) -> tuple[list[Any], Memory]:
        parameters, split = step.params, len(operands) - len(step.outvars)
        fixed, first = operands[:split], (operands[split:], memory)
        if step.primitive.name == "scan":  # of which Triton takes only a fori_loop
            body = parameters["jaxpr"]
            if [x.aval.shape for x in (*step.invars, *step.outvars)] != [
                x.shape for x in (*body.in_avals, *body.out_avals)
            ]:
                raise NotForTriton
            return lax.fori_loop(
                0, parameters["length"], lambda _, s: self.run(body, fixed + s[0], s[1]), first
            )
        split = parameters["cond_nconsts"]

        def tested(carried: list[Any], memory: Memory) -> Any:
            (again,), memory = self.run(parameters["cond_jaxpr"], fixed[:split] + carried, memory)
            return again, carried, memory

        def turn(state: Any) -> Any:
            return tested(*self.run(parameters["body_jaxpr"], fixed[split:] + state[1], state[2]))

        return lax.while_loop(lambda state: state[0], turn, tested(*first))[1:]

    def access(self, step: Any, operands: list[Any], memory: Memory) -> tuple[list[Any], Memory]:
        """A load, a store or an atomic update. Each gives the values that were there."""
        block, (action, indexers, value, mask) = operands[0], meaning_of(step, operands)
        shape, buffer = block.mapping.array_aval.shape, memory.buffers[block.buffer]
        indices, extent = indices_of(block, indexers)
        offsets = jnp.zeros(extent, "int32")
        for index, size in zip(indices, shape, strict=True):
            offsets = offsets * size + index
        made = jnp.broadcast_to(True if mask is None else mask, extent)

        # A store that leaves its row races with the next row's. A load only reads that row.
        marks = memory.marks
        if action == "load" or len(shape) < 2:
            verb = "read" if action == "load" else "wrote"
            marks = self.mark(marks, made, offsets, prod(shape), verb, block.name)
        else:
            for axis, (index, size) in enumerate(zip(indices, shape, strict=True)):
                marks = self.mark(marks, made, index, size, "wrote", f"axis {axis} of {block.name}")

        place = buffer.at[jnp.where(made, offsets, len(buffer))]  # a store past the end is dropped
        old, buffers = place.get(mode="clip"), [*memory.buffers]
        if action in ("add", "max", "min"):
            buffers[block.buffer] = getattr(place, action)(value)
        elif action in BITWISE:
            buffers[block.buffer] = place.set(BITWISE[action](old, value))
        elif action == "cas":
            buffers[block.buffer] = place.set(jnp.where(old == operands[1], value, old))
        elif action == "xchg":
            buffers[block.buffer] = place.set(value)
        if mask is not None:
            other = uninitialized_value((), old.dtype) if value is None else value
            old = jnp.where(made, old, other).astype(old.dtype)
        return [old], Memory(buffers, marks)

    def mark(self, marks: Array, made: Array, at: Array, size: int, verb: str, what: str) -> Array:
        self.overruns += [f"{verb} before the start of {what}", f"{verb} past the end of {what}"]
        return marked(marks, made, at, size, len(self.overruns))


@jax.jit
def marked(marks: Array, made: Array, at: Array, size: Array, past_the_end: Array) -> Array:
    """The number of an overrun before the start is one less than that of one past the end."""
    numbers = jnp.where(made & ((at < 0) | (at >= size)), past_the_end - (at < 0), 0).ravel()
    lanes = jnp.resize(numbers, (max(len(numbers), LANES),)).reshape(-1, LANES)
    return jnp.maximum(marks, lanes.max(0).astype(marks.dtype))


def meaning_of(step: Any, operands: list[Any]) -> tuple[str, Any, Any, Any]:
    """The action, its indexers, the value to store or to load where masked, and the mask."""
    name, parameters = step.primitive.name, step.params
    if name == "get":
        return "load", parameters["tree"].unflatten(operands[1:]), None, None
    if name in ("swap", "addupdate"):
        action = "xchg" if name == "swap" else "add"
        return action, parameters["tree"].unflatten(operands[2:]), operands[1], None
    if name == "atomic_cas":
        return "cas", (), operands[2], None
    if name == "masked_load":
        _, indexers, mask, other = parameters["args_tree"].unflatten(operands)
        return "load", indexers, other, mask
    if name in ("masked_swap", "atomic_rmw"):
        action = "xchg" if name == "masked_swap" else parameters["atomic_type"].value
        _, indexers, value, mask = parameters["args_tree"].unflatten(operands)
        return action, indexers, value, mask
    raise NotForTriton


def indices_of(block: Block, indexers: Any) -> tuple[list[Any], tuple[int, ...]]:
    """Where an access falls along each axis of the whole array, and the shape of its values."""
    shape = block.mapping.transformed_block_aval.shape
    indexer, *more = indexers or [NDIndexer.make_trivial_indexer(shape)]
    if more or not isinstance(indexer, NDIndexer) or indexer.is_dynamic_size:
        raise NotForTriton
    extent = indexer.get_indexer_shape_static()
    if prod(extent).bit_count() > 1:  # not a power of 2
        raise NotForTriton

    # As in NumPy, the axes of index arrays stand in their place if they are side by side, or first.
    arrays = [k for k, index in enumerate(indexer.indices) if not isinstance(index, pl.Slice)]
    first = arrays[0] if arrays and arrays[-1] - arrays[0] < len(arrays) else 0
    end = first + len(indexer.int_indexer_shape)
    free = (axis for axis in range(len(extent)) if not first <= axis < end)
    own = []
    for index in indexer.indices:
        if isinstance(index, pl.Slice):
            steps = lax.broadcasted_iota("int32", extent, next(free))
            own.append(jnp.int32(index.start) + steps * index.stride)
        else:
            own.append(jnp.int32(index)[(..., *[None] * (len(extent) - end))])
    along = iter(own)
    return [
        jnp.int32(start) + (0 if isinstance(size, pl.Squeezed) else next(along))
        for start, size in zip(block.starts, block.mapping.block_shape, strict=True)
    ], extent
