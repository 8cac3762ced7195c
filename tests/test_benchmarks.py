"""The benchmarks of detection count what they claim, and what the blind trial found stays found."""

import sys
from importlib import import_module

import faulty_blind
import numpy as np
import pytest
from support import ROOT, bench_for, bench_of

from weightcheck.impls.references import modifiers_numpy
from weightcheck.processes.loading import load

sys.path.append(str(ROOT / "benchmarks"))
audits, making, mutants, soak, usual = map(
    import_module, ("detection_audit", "mutants_making", "mutants", "soak", "usual_practice")
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "bessel_skipped_on_long_channels",
        "zero_statistic_taken_for_unset",
        "halo_lost_between_tiles_of_64_columns",
        "taps_added_in_half_precision",
        "output_clipped_at_255",
    ],
)
def test_a_fault_that_once_passed_is_found(name):
    function = getattr(faulty_blind, name)
    examination = audits.UpToFirstFinding(
        bench_for(function, function.mark.op, "numpy", *function.mark.dtypes)
    )
    assert examination.verdict() == "error"
    assert examination.finding.prop.name == function.mark.breaks


@pytest.mark.parametrize("op", [*usual.FORMULAS, *usual.INITIALIZERS])
def test_usual_practice_accepts_a_reference_and_rejects_twice_its_result(op):
    reference = load(mutants.BUILT_IN[f"ref-numpy/{op}"].source)

    def doubled(*arguments, **keywords):
        return usual.tree.map(lambda x: x + x, reference(*arguments, **keywords))

    assert not usual.rejects(reference, op, "numpy", "float32")
    assert usual.rejects(doubled, op, "numpy", "float32")


def test_usual_practice_rejects_no_correct_torch_unit_in_float64():
    """Rounding cannot explain such a rejection, so it would not be a false alarm."""
    units = list(audits.members("correct", ["units_torch"]))
    assert units
    assert not [name for _, _, name, f in units if usual.rejects(f, f.mark.op, "torch", "float64")]


def test_a_set_holds_only_its_own_kind():
    names = [name for _, _, name, _ in audits.members("faulty", ["folding"])]
    assert "drops_the_old_bias" in names
    assert "stepwise" not in names  # a correct one, which that file imports


def test_a_mutant_is_applied_killed_and_undone():
    function, one = modifiers_numpy.l2_decay, np.ones(1)
    mutant = next(making.mutants_of(function))
    with mutant.applied():
        assert function(one, one, 0.25) == 0.75
    assert mutants.judge(mutant, "l2_decay", ["float32"])[0] == "error"
    assert function(one, one, 0.25) == 1.25


def test_each_explained_survivor_is_still_a_mutant():
    names = {mutant.name for _, _, mutant in mutants.all_mutants()}
    assert mutants.EXPLAINED.keys() <= names


@pytest.mark.parametrize("op", ["renorm", "batch_norm"])
def test_the_soak_runs_the_search_of_a_standard_audit_and_no_more(op):
    bench = bench_of(f"ref-numpy/{op}", "float32", profile="standard", seed=5)
    examination = audits.UpToFirstFinding(soak.seeded_part(bench))
    assert examination.verdict() == "pass"
    assert 48 <= examination.tallies["runs"].cases <= bench.setting.profile.draws
