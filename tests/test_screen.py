"""The screen clears nothing that the oracle refuses."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import task_for, traced

from weightcheck.impls.interface import FRAMEWORKS
from weightcheck.oracles.blocks import Blocks
from weightcheck.oracles.bounded import Bounded
from weightcheck.oracles.boxes import whole
from weightcheck.oracles.formats import FORMATS
from weightcheck.oracles.graph import PRIMITIVES
from weightcheck.oracles.screen import clearing, estimates, lazy, rules
from weightcheck.oracles.screen.clearing import MARGIN, Screen
from weightcheck.oracles.screen.estimates import Estimate, Frame
from weightcheck.properties.case import Setting

F = torch.nn.functional
DTYPES = ("float32", "bfloat16", "float16")
CASES, LARGEST = 3, 2**13  # for each dtype, and the elements of one

BUILT_IN = [
    ("weight_norm", {}),
    ("weight_norm", {"eps": 1e-3, "eps_mode": "sqrt"}),
    ("renorm", {}),
    ("renorm", {"eps": 1e-3}),
    ("renorm", {"eps": 1, "eps_mode": "max", "rescale": "always"}),
    ("rms_norm", {"weight_offset": 1}),
    ("layer_norm", {"variance": "unbiased", "eps_position": "outside"}),
    *((op, {}) for op in ("rms_norm", "add_rms_norm", "layer_norm", "group_norm", "l2_normalize")),
    *((op, {}) for op in ("batch_norm", "fold_batch_norm", "constrain_l2_norm", "spectral_norm")),
    *(
        (op, {})
        for op in ("clip_global_norm", "clip_values", "mask_values", "l1_decay", "l2_decay")
    ),
]
REFERENCES = {
    "layer norm": lambda x, w: w * (x - x.mean(-1, True)) / (x.var(-1, keepdim=True) + 1e-5).sqrt(),
    "RMS norm": lambda x, w: x * torch.rsqrt(x.square().mean(-1, True) + 1e-6) * w,
    "softmax": lambda x, w: torch.softmax(x * w, -1),
    "log-softmax": lambda x, w: torch.log_softmax(x, -1) + w,
    "activations": lambda x, w: F.silu(x + w) + F.gelu(x) * torch.tanh(x),
    "choices": lambda x, w: torch.where(x >= w, x.clamp(-1, 2), x.relu() / x.amax(-1, True)),
    "sums": lambda x, w: (x * w).sum(-1) + x.logsumexp(-1) - x.mean(-1),
    "powers": lambda x, w: (x.abs() + 1) ** 1.7 / (w * w + 1) - x**3 / x.abs().sum(-1, True),
}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(clearing, "LARGEST_TILE", 2**9)
    monkeypatch.setattr(lazy, "LONGEST_DOT", 100)
    monkeypatch.setattr(estimates, "LONG", 2**7)
    monkeypatch.setattr(estimates, "LOPSIDED", 20)
    monkeypatch.setattr(clearing, "SLICES", 2**7)


def floors(oracle, observed, is_fine):
    """The screen's value and floor for each place, as rows."""
    band = lazy.Band(oracle.grid, oracle.kept, range(len(oracle.grid)), 1, 2**9)
    frame = Frame(band, oracle.arithmetic, is_fine)
    for place, x in Screen(oracle, observed).estimates(frame, whole(oracle.grid)).items():
        if isinstance(x, Estimate) or place.view.grid == oracle.grid:
            x = frame.spread(x)
            plan = lazy.Plan([band.filled(x.value), band.filled(x.floor)], [])
            value, floor = np.empty((2, *oracle.grid))
            for tile in band.tiles:
                value[tile], floor[tile] = plan(tile)
            x = Bounded(*(y.reshape(place.view.height, -1) for y in (value, floor)), None)
        yield place, x


def spoiled(right, format, rng):
    """Correctly rounded, but for an element in some rows that is just outside its budget."""
    y = format.round(right.value)
    rows = np.flatnonzero(rng.random(len(y)) < min(0.5, 2 / len(y)))
    at = rows, rng.integers(y.shape[1], size=len(rows))
    edge = right.value[at] + rng.choice([-1, 1], len(rows)) * right.budget[at] * 1.0001
    y[at] = format.round(edge + np.sign(edge - right.value[at]) * format.ulp(edge) / 2)
    return y


def check(operation, case, setting, what, model, rng, counts):
    oracle = Blocks(operation.question(case, setting), what, model)
    if not Screen(oracle, {}).applies or (oracle.width == 1 and not operation.is_elementwise):
        return
    expected = {k: x for k, x in oracle.of_rows(oracle.given).items() if k.what == what}
    for is_fine in (False, True):
        for place, x in floors(oracle, dict.fromkeys(expected), is_fine):
            right = expected[place]
            reach = np.abs(x.value - right.value) + MARGIN * x.error
            assert not (reach > right.budget).any(), (place.name, case)

    observed, wrong = {}, np.zeros(oracle.output.height, bool)
    for place, right in expected.items():
        if not place.view.is_shared:
            y = spoiled(right, setting.format.accumulator if place.is_wide else setting.format, rng)
            observed[place] = y.reshape(place.view.grid)
            wrong |= ~right.admits(y).all(1)
    doubts = Screen(oracle, observed).doubts(whole(oracle.grid[: oracle.kept])).ravel()
    assert doubts[wrong].all(), case
    counts.update(wrong=wrong.sum(), right=(~wrong).sum(), cleared=(~doubts).sum())


def check_all(operation, settings, cases_each):
    rng, counts = np.random.default_rng(0), Counter()
    for setting in (replace(x, framework=FRAMEWORKS["torch"], order=1) for x in settings):
        recipes = list(operation.recipes(setting))
        chosen = (recipes[k] for k in rng.permutation(len(recipes)))
        small = (x for x in chosen if np.prod(sum(x.sizes.values(), ())) in range(2, LARGEST))
        for _, case in zip(range(cases_each), operation.build_all(small, setting), strict=False):
            # Audits stay in the working range, and callers need not.
            scale = 2.0 ** rng.choice([0, 0, 0, -12, 5, setting.format.min_exponent // 2])
            case = case.with_first(FORMATS[case.first.dtype.name].round(case.first * scale))
            for what in ("value", "reverse")[: 1 + operation.differentiable]:
                with np.errstate(all="ignore"):
                    model = rng.choice(["blocked", "capped"])
                    check(operation, case, setting, what, model, rng, counts)
    assert counts["wrong"] >= 5
    assert counts["cleared"] > counts["right"] / 4


DEPTHS = [CASES, pytest.param(10 * CASES, marks=pytest.mark.slow)]


@pytest.mark.parametrize("cases", DEPTHS)
@pytest.mark.parametrize(("op", "keys"), BUILT_IN)
def test_it_clears_no_slice_that_the_oracle_refuses(op, keys, cases):
    tasks = [task_for(op, "torch", dtype, set=keys) for dtype in DTYPES]
    check_all(tasks[0].operation, [task.setting for task in tasks], cases)


@pytest.mark.parametrize("cases", DEPTHS)
@pytest.mark.parametrize("name", REFERENCES)
def test_nor_one_of_a_traced_reference(name, cases):
    operation = traced(REFERENCES[name], torch.ones(3, 7), torch.ones(7), for_audit=False)
    check_all(operation, map(Setting.plain, DTYPES), cases)


def test_each_rule_is_of_a_primitive():
    tables = rules.FOR_SLICES, rules.ON_A_MATRIX, rules.ELEMENTWISE, rules.OTHERS
    assert {*rules.ALIKE}.union(*tables) <= PRIMITIVES.keys()
