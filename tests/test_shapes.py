"""`--shape`."""

import tracemalloc

import pytest
import restricted
from support import TARGETS, audit, bench_for, bench_of, run_script, statuses, sweep
from support import weightcheck as command

import weightcheck
from weightcheck.planning.claims import parse_shapes

QUICK = ["--op", "rms_norm", "--profile", "quick", "--dtype", "float32"]


def at(function, *shapes, op="rms_norm", framework="numpy", **options):
    return sweep(bench_for(function, op, framework, shapes=shapes, **options), "given_shapes")


def test_a_shape_is_text_or_numbers():
    assert parse_shapes("4x3") == parse_shapes((4, 3)) == parse_shapes([[4, 3], "4x3"]) == ((4, 3),)


@pytest.mark.parametrize("shape", [(7, 1, 33), (3, 1500, 256)])
def test_the_target_gets_the_very_shape(shape):
    seen = set()

    def kernel(x, weight, eps):
        seen.add((x.shape, x.flags.c_contiguous))
        return restricted.rms_norm(x, weight, eps)

    assert statuses(at(kernel, shape)) == {"given_shapes": "pass"}
    assert seen == {(shape, True)}


@pytest.mark.parametrize("row", [0, -1, 4096])
def test_the_ends_and_the_edges_of_blocks_are_sampled(row):
    def kernel(x, weight, eps):
        y = restricted.rms_norm(x, weight, eps)
        if x.shape == (5001, 256):
            y[row] *= 1.01
        return y

    witness, violation = at(kernel, (5001, 256)).tallies["given_shapes"].failure
    assert witness.first.shape == (1, 256) and witness.sample == {
        ("rows", 0): (5001, (row % 5001,))
    }
    assert violation.message.startswith("at shape 5001x256")


def test_a_huge_shape_costs_about_the_memory_of_the_target():
    def in_place_of_a_kernel(x, weight, eps):
        y = x * x
        y[...] = x / (y.mean(-1, keepdims=True) + eps) ** 0.5
        return y * weight

    tracemalloc.start()
    examination = at(in_place_of_a_kernel, (2**14, 2**10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert statuses(examination) == {"given_shapes": "pass"}
    assert peak < 5 * 4 * 2**24  # the target itself holds three such arrays


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("ref-torch/group_norm", (3, 64, 90, 90), {"domain": {"groups": 32}}),
        ("ref-torch/add_rms_norm", (3, 700, 512), {}),
        ("ref-torch/weight_norm", (2048, 64, 3, 3), {}),
        ("ref-torch/batch_norm", (8, 64, 48, 48), {"domain": {"layout": "NCHW"}}),
        ("ref-torch/renorm_", (4100, 300), {}),
        ("ref-jax/layer_norm", (2100, 512), {}),
        ("ref-paddle/l2_normalize", (2100, 512), {}),
        ("ref-numpy/l2_decay", (1100, 1000), {}),
        ("ref-numpy/fold_batch_norm", (512, 256, 3, 3), {}),
        ("ref-numpy/resnet_unit", (2, 8, 8, 16), {}),
        ("ref-numpy/spectral_norm", (1100, 1000), {}),
        ("ref-numpy/xavier_uniform", (1100, 1000), {}),
    ],
)
def test_references_pass_at_huge_shapes(name, shape, options):
    examination = sweep(bench_of(name, "float32", shapes=[shape], **options), "given_shapes")
    assert statuses(examination) == {"given_shapes": "pass"}


@pytest.mark.slow
def test_a_fault_of_the_gradient_shrinks_to_where_it_begins():
    examination = at(restricted.gradient_of_a_short_grid, (300_000, 8), framework="torch")
    witness, violation = examination.tallies["given_shapes"].failure
    assert "the gradient for x" in violation.message
    assert witness.first.size <= 2 and witness.full_size == (2**18 + 1) * witness.first.size


@pytest.mark.slow
def test_a_fault_at_a_huge_shape_has_a_small_report_and_a_script(tmp_path):
    target = f"{TARGETS / 'restricted.py'}:index_that_wraps"
    arguments = (*QUICK, "--framework", "numpy", "--shape", "4100x512")
    run, report = audit(target, *arguments, cwd=tmp_path)
    (finding,) = (finding for finding in report["findings"] if finding["severity"] == "error")
    assert run.returncode == 1 and finding["confirmed"] and "--shape 4100x512" in finding["command"]
    assert (tmp_path / "report.json").stat().st_size < 300_000
    assert "AssertionError" in run_script(finding["script"], tmp_path).stderr
    assert command("replay", "report.json", cwd=tmp_path).returncode == 1


@pytest.mark.parametrize(
    ("error", "verdict"), [(ValueError, "fail"), (NotImplementedError, "inconclusive")]
)
@pytest.mark.slow
def test_a_shape_that_is_refused_is_no_pass(error, verdict):
    kernel = restricted.only(lambda x, *_: len(x) != 5000, error=error)
    options = {"dtypes": "float32", "profile": "quick", "shapes": ["5000x3", "4x4"]}
    assert weightcheck.audit(kernel, "rms_norm", "numpy", **options).verdict == verdict


@pytest.mark.parametrize(
    ("op", "options", "words"),
    [
        ("rms_norm", {"shapes": "4096,3"}, "as in 4096x1x3x3"),
        ("rms_norm", {"shapes": ["4x0"]}, "from 1 up"),
        ("rms_norm", {"shapes": [(4, 2.5)]}, "whole numbers"),
        ("rms_norm", {"shapes": "2x2x2x2x2x2"}, "cannot have rank 6"),
        ("group_norm", {"shapes": "64"}, "cannot have rank 1"),
        ("group_norm", {"shapes": "2x48x5", "domain": {"groups": 32}}, "32 does not divide"),
        ("rms_norm", {"shapes": "4x12", "domain": {"length_multiple": 8}}, "slices of length 12"),
        ("rms_norm", {"shapes": "4x3x8", "domain": {"rank": 2}}, "the domain has no rank 3"),
        ("rms_norm", {"shapes": "100000000x1000000"}, "does not fit in memory"),
        ("gain", {"shapes": "3x3"}, "has no array"),
    ],
)
def test_a_wrong_shape_is_refused(op, options, words):
    with pytest.raises(weightcheck.UsageError, match=words):
        weightcheck.audit(abs, op, "numpy", **options)
