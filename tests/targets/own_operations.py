"""Operations as a user would write them."""

from pathlib import Path

import weightcheck
from weightcheck.processes.loading import load


@weightcheck.operation(weight="column", bias="column", eps=[1e-5, 1e-3])
def layer_norm(x, weight, bias, eps):
    centred = x - x.mean()
    return weight * centred / ((centred**2).mean() + eps).sqrt() + bias


@weightcheck.operation(gain="row", shift="element", power=[1.5, 3])
def every_step(x, gain, shift, power):
    return gain * (1 - abs(x) ** power / x.peak() ** power) + 2 / (1 + shift**2) + x**3 / x.peak()


group_norm = load(f"{Path(__file__).parents[2]}/examples/group_norm.py:group_norm")
