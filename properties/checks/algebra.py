"""Helpers for laws that sum over a result. Their budgets follow from those of its elements."""

from math import inf, prod

import numpy as np

from weightcheck.oracles.formats import Array
from weightcheck.properties.checks.basic import MODEST
from weightcheck.properties.outcomes import NotJudged
from weightcheck.properties.trial import Trial


def modest(trial: Trial) -> None:
    if trial.case.first.size > MODEST:
        raise NotJudged


def wide(array: Array) -> Array:
    return np.asarray(array.astype(np.float64), np.longdouble)


def norms(array: Array, p: float, axes: tuple[int, ...]) -> Array:
    if p == inf:
        return np.asarray(np.abs(array).max(axes, keepdims=True))
    return np.asarray((np.abs(array) ** p).sum(axes, keepdims=True) ** (1 / np.longdouble(p)))


def norms_source(array: str, p: float, axes: tuple[int, ...]) -> str:
    """`norms`, for a standalone script."""
    if p == inf:
        return f"abs({array}).max({axes}, keepdims=True)"
    return f"(abs({array}) ** {p}).sum({axes}, keepdims=True) ** (1 / np.longdouble({p}))"


def own_error(array: Array, axes: tuple[int, ...]) -> float:
    """The relative error of the check's own sum, with room for its powers."""
    return float((prod(array.shape[axis] for axis in axes) + 32) * np.finfo(np.longdouble).eps)
