"""Counting by a table gives what counting by comparison gives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from weightcheck.properties.initializers.counting import BLOCK, Thresholds


def by_comparison(values, grid):
    return (values.ravel() <= grid[:, None]).sum(1).tolist()


@pytest.mark.parametrize("width", [32, 64])
@given(data=st.data())
def test_any_values_on_any_grid(width, data):
    numbers = st.lists(st.floats(width=width, allow_nan=False), min_size=1, max_size=8)
    grid = np.unique(np.array(data.draw(numbers), f"float{width}"))
    beside = [np.nextafter(grid, side) for side in (-np.inf, np.inf)]
    others = np.array([*data.draw(numbers), np.nan, np.inf, -np.inf, -0.0], grid.dtype)
    values = np.concatenate([grid, *beside, others])
    assert Thresholds(grid).count(values).tolist() == by_comparison(values, grid)


def test_several_blocks_with_many_ties():
    values = np.random.default_rng(0).normal(size=(3, BLOCK + 1)).round(2)
    grid = np.linspace(-3, 3, 61).round(2)
    assert Thresholds(grid).count(values).tolist() == by_comparison(values, grid)
