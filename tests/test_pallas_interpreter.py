"""Pallas kernels reach memory in our interpreter as they do through the Triton back end."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import triton as plgpu

from weightcheck.impls.kernels.pallas_launches import watch_launches

X = np.arange(1, 7, dtype="float32").reshape(2, 3)
ROW = pl.BlockSpec((1, 4), lambda row: (row, 0))
TRITON = plgpu.CompilerParams()


def launch(kernel, x=X, *others, block=None, grid=2, compiler_params=TRITON, **options):
    """y has the shape of x, and the same blocks."""
    watch_launches("cpu")
    block = block or pl.BlockSpec()
    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(x.shape, x.dtype),
        grid=grid,
        in_specs=[block, *(pl.BlockSpec() for _ in others)],
        out_specs=block,
        compiler_params=compiler_params,
        interpret=True,
        **options,
    )(x, *others)


def first(count):
    return jnp.arange(4) < count


def copying(loaded, stored, part=lambda: ...):
    """Of the four elements at `part`, it loads and stores so many."""

    def copy(x_ref, y_ref):
        x = plgpu.load(x_ref.at[part()], mask=first(loaded), other=0)
        plgpu.store(y_ref.at[part()], x, mask=first(stored))

    return copy


def unmasked(x_ref, y_ref):
    y_ref[...] = x_ref[...]


def by_slice(start=0):
    return lambda: (pl.program_id(0), pl.ds(jnp.int32(start), 4))


def by_indices():
    return pl.program_id(0), jnp.arange(4)


def in_a_loop(turns, x_ref, y_ref):
    """The mask forgets that each turn starts further on."""

    def turn(k, _):
        part = pl.program_id(0), pl.ds(2 * k, 2)
        x = plgpu.load(x_ref.at[part], mask=2 * k + jnp.arange(2) < 3)
        plgpu.store(y_ref.at[part], x, mask=jnp.arange(2) < 3)

    lax.fori_loop(0, turns(), turn, None)


def atomic(count, x_ref, y_ref):
    plgpu.atomic_add(y_ref, by_slice()(), jnp.ones(4), mask=first(count))


@pytest.mark.parametrize(
    ("kernel", "options", "words"),
    [
        (copying(3, 4), {"block": ROW}, "wrote past the end of axis 1 of y_ref in copy"),
        (copying(4, 3), {"block": ROW}, "read past the end of x_ref"),  # and discards it
        (copying(3, 3), {"block": ROW, "grid": 3}, "wrote past the end of axis 0"),
        (copying(3, 4), {"block": ROW, "grid": 1}, "past the end of axis 1"),  # into the next row
        (copying(3, 4), {"block": pl.BlockSpec((None, 4), ROW.index_map)}, "wrote past the end"),
        (unmasked, {"x": X.ravel(), "block": pl.BlockSpec((4,), lambda k: k)}, "end of y_ref"),
        (copying(3, 4, by_slice()), {}, "wrote past the end"),
        (copying(0, 3, by_slice(-1)), {}, "wrote before the start of axis 1"),
        (copying(3, 0, by_slice(-1)), {}, "read before the start"),
        (copying(3, 4, by_indices), {}, "wrote past the end"),
        (partial(in_a_loop, lambda: 2), {}, "wrote past the end"),
        (partial(in_a_loop, lambda: pl.program_id(0) + 1), {}, "wrote past the end"),
        (partial(atomic, 4), {}, "wrote past the end"),
    ],
)
def test_an_overrun_raises(kernel, options, words):
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"Overrun: .*{words}"):
        np.array(launch(kernel, **options))


def spares_the_third_program(x_ref, y_ref):
    pl.when(pl.program_id(0) < 2)(lambda: copying(3, 3)(x_ref, y_ref))


def reads_into_the_next_row(x_ref, y_ref):
    copying(4 - pl.program_id(0), 3)(x_ref, y_ref)


def starts_before_the_row(x_ref, y_ref):
    part, inside = by_slice(-1)(), ~first(1)
    plgpu.store(y_ref.at[part], plgpu.load(x_ref.at[part], mask=inside), mask=inside)


def takes_every_other_element(x_ref, y_ref):
    part = slice(None), pl.ds(pl.program_id(0), 2, 2)
    inside = (pl.program_id(0) + 2 * jnp.arange(2) < 3)[None]
    plgpu.store(y_ref.at[part], plgpu.load(x_ref.at[part], mask=inside), mask=inside)


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (copying(3, 3), {"block": ROW}),
        (copying(3, 3, by_slice()), {}),
        (copying(3, 3, by_indices), {}),
        (copying(3, 3, lambda: (lax.axis_index("row"), jnp.arange(4))), {"grid": (("row", 2),)}),
        (spares_the_third_program, {"block": ROW, "grid": 3}),
        (reads_into_the_next_row, {"block": ROW}),
        (starts_before_the_row, {}),
        (takes_every_other_element, {}),
        # These are not for the Triton back end. A TPU pads its blocks.
        (unmasked, {"block": ROW, "compiler_params": pltpu.CompilerParams()}),
        (unmasked, {"block": pl.BlockSpec((3, 3), lambda _: (0, 0)), "compiler_params": None}),
        (
            lambda x_ref, y_ref, _: unmasked(x_ref, y_ref),
            {"block": ROW, "compiler_params": None, "scratch_shapes": [pltpu.VMEM((4,), "f4")]},
        ),
    ],
)
def test_a_kernel_that_stays_inside_copies_its_input(kernel, options):
    np.testing.assert_array_equal(launch(kernel, **options), X)


def test_a_mask_that_depends_on_data_is_judged_on_each_call():
    def copy(x_ref, length_ref, y_ref):
        copying(3, length_ref[0])(x_ref, y_ref)

    f = jax.jit(lambda length: launch(copy, X, length, block=ROW))
    with pytest.raises(jax.errors.JaxRuntimeError, match="wrote past the end"):
        np.array(f(np.int32([4])))
    np.testing.assert_array_equal(f(np.int32([2])), [[1, 2, np.nan], [4, 5, np.nan]])


def test_atomics_update_an_aliased_input():
    np.testing.assert_array_equal(launch(partial(atomic, 3), input_output_aliases={0: 0}), X + 1)


def test_vmap_adds_an_axis_that_program_id_does_not_count():
    batch = np.stack([X, -X, 2 * X])
    np.testing.assert_array_equal(
        jax.vmap(partial(launch, copying(3, 3, by_slice())))(batch), batch
    )
