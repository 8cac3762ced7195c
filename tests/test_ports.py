"""`weightcheck checkpoint --against`, on small models that the tests build."""

import json
import re
import tracemalloc
from itertools import permutations

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file
from support import weightcheck

from weightcheck import UsageError, compare_checkpoints
from weightcheck.checkpoints import progress
from weightcheck.checkpoints.ports.alignment import Alignment
from weightcheck.checkpoints.ports.drift import drifts
from weightcheck.checkpoints.ports.layouts import rearrangements
from weightcheck.checkpoints.ports.values import Folded, Normed, Rounding, Stored
from weightcheck.oracles.conventions import Convention

BFLOAT16 = ml_dtypes.bfloat16
STATISTICS = ("weight", "bias", "running_mean", "running_var")


def draw(seed, *shape):
    return np.random.default_rng(seed).normal(0.1, 1, shape).astype(np.float32)


def batch_norm(name, seed, channels):
    vectors = draw(seed, 4, channels)
    vectors[3] = vectors[3] ** 2 / 10
    return {f"{name}.{role}": x for role, x in zip(STATISTICS, vectors, strict=True)}


def model():
    """In torch's names and layouts."""
    return {
        "embed.weight": draw(1, 11, 6),
        "pos.weight_v": draw(2, 6, 6, 5),
        "pos.weight_g": draw(3, 6, 1, 1),
        "pos.bias": draw(4, 6),
        "conv1.weight": draw(5, 8, 6, 3, 3),
        **batch_norm("bn1", 6, 8),
        "bn1.num_batches_tracked": np.array(7),
        "conv2.weight": draw(7, 8, 8, 3, 3),
        "conv2.bias": draw(8, 8),
        **batch_norm("bn2", 9, 8),
        "q.weight": draw(10, 32, 32),
        "q.bias": draw(11, 32),
        "k.weight": draw(12, 32, 32),
        "k.bias": draw(13, 32),
        "head.weight": draw(14, 5, 32),
        "head.bias": draw(15, 5),
        "norm.weight": draw(16, 32),
        "mask": np.array([0, -np.inf], np.float32),
    }


def without(tensors, *prefixes):
    return {name: x for name, x in tensors.items() if not name.startswith(prefixes)}


def unnormed(tensors, axes=(1, 2), eps=0):
    v, g = tensors["pos.weight_v"], tensors["pos.weight_g"]
    weight = g * (v / (np.sqrt((v * v).sum(axes, keepdims=True)) + v.dtype.type(eps)))
    return without(tensors, "pos.weight_") | {"pos.weight": weight}


def folded(tensors, couples=(("conv1", "bn1"), ("conv2", "bn2")), eps=1e-5, axis=0):
    for conv, norm in couples:
        scale, bias, mean, var = (tensors[f"{norm}.{role}"] for role in STATISTICS)
        gain, kernel = scale / np.sqrt(var + var.dtype.type(eps)), tensors[f"{conv}.weight"]
        tensors = without(tensors, f"{norm}.") | {
            f"{conv}.weight": np.moveaxis(np.moveaxis(kernel, axis, -1) * gain, -1, axis),
            f"{conv}.bias": (tensors.get(f"{conv}.bias", 0) - mean) * gain + bias,
        }
    return tensors


def cast(tensors, dtype):
    return {name: x.astype(dtype) if x.dtype != int else x for name, x in tensors.items()}


def as_flax(tensors):
    leaves = {"weight": "scale", "running_mean": "mean", "running_var": "var"}
    port = {}
    for name, x in without(unnormed(tensors), "bn1.num").items():
        layer, _, leaf = name.rpartition(".")
        if layer == "embed":
            leaf = "embedding"
        elif x.ndim > 1:
            leaf, x = "kernel", x.transpose(*range(2, x.ndim), 1, 0)
        port[f"params/{layer}/{leaves.get(leaf, leaf)}".replace("//", "/")] = x
    return port


def as_paddle(tensors):
    port = {k.replace("running_var", "_variance"): x for k, x in tensors.items()}
    port = {k.replace("running_mean", "_mean"): x for k, x in without(port, "bn1.num").items()}
    linear = {f"{name}.weight": port[f"{name}.weight"].T for name in ("q", "k", "head")}
    return port | linear | {"pos.weight_g": port["pos.weight_g"].reshape(-1)}


def as_mlx(tensors):
    return {name: np.moveaxis(x, 1, -1) if x.ndim > 2 else x for name, x in tensors.items()}


def renamed(tensors):
    layers = dict.fromkeys(name.split(".")[0] for name in tensors)
    new = dict(zip(layers, "zyxwvutsrqp", strict=False))
    return {"_" + new[(p := k.partition("."))[0]] + p[1] + p[2]: x for k, x in tensors.items()}


def anonymous(tensors):
    values = without(unnormed(tensors), "bn1.num").values()
    return {f"arr_{number}": x for number, x in enumerate(values)}


def save(path, tensors):
    save_file({name: np.array(x, order="C") for name, x in tensors.items()}, path)
    return path


@pytest.fixture
def compare(tmp_path):
    def compare(port, original=None, **options):
        files = save(tmp_path / "port", port), save(tmp_path / "original", original or model())
        return compare_checkpoints(*files, **options)

    return compare


def having(report, status):
    return {(m.original or m.port).name: m for m in report.weights if m.status == status}


RIGHT = {
    "a copy": dict,
    "a prefix": lambda m: {f"module.{name}": x for name, x in m.items()},
    "weight norm folded": unnormed,
    "weight norm started anew": lambda m: (
        m
        | {
            "pos.weight_v": (w := unnormed(m)["pos.weight"]),
            "pos.weight_g": np.sqrt((w * w).sum((1, 2), keepdims=True)),
        }
    ),
    "batch norm folded": folded,
    "flax": as_flax,
    "flax, folded": lambda m: as_flax(folded(m)),
    "Paddle": as_paddle,
    "MLX": as_mlx,
    "other names": renamed,
    "other names, folded, MLX": lambda m: renamed(as_mlx(folded(unnormed(m)))),
    "no names": anonymous,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16, np.float64])
@pytest.mark.parametrize("port", RIGHT)
def test_a_right_port_passes_both_ways(compare, port, dtype):
    """Whether it was cast first and computed in that dtype, or cast last."""
    for tensors in (RIGHT[port](cast(model(), dtype)), RIGHT[port](model())):
        for report in (compare(cast(tensors, dtype)), compare(model(), cast(tensors, dtype))):
            assert report.ok, report
            sides = [side for m in report.weights for side in (m.port, m.original) if side]
            assert {name for side in sides for name in side.tensors} == {*model(), *tensors}


@pytest.mark.parametrize("port", RIGHT)
def test_one_wrong_value_in_any_tensor_fails(compare, port):
    tensors = RIGHT[port](model())
    for name, x in tensors.items():
        if "num_batches" not in name:
            wrong = x.copy()
            wrong.flat[0] += 1e-3
            assert compare(tensors | {name: wrong}).verdict == "fail", name


def changed(name, change):
    return lambda m: m | {name: change(m[name])}


def fresh(x):
    return np.random.default_rng(0).uniform(-1, 1, x.shape).astype(np.float32) / np.float32(32**0.5)


WRONG = [
    ("pos.weight", "in reverse order", changed("pos.weight_g", np.flip)),
    ("pos.weight", "reverse", lambda m: as_flax(changed("pos.weight_g", np.flip)(m))),
    ("pos.weight", "reverse", lambda m: as_paddle(changed("pos.weight_g", np.flip)(m))),
    ("pos.weight", "g is permuted", changed("pos.weight_g", lambda g: np.roll(g, 1))),
    ("pos.weight", "along another dim", changed("pos.weight_g", lambda g: g.reshape(1, 6, 1))),
    ("pos.weight", "along another dim: over axis 0", lambda m: unnormed(m, (0,))),
    ("pos.weight", "along another dim", lambda m: as_mlx(unnormed(m, (0, 1)))),
    ("pos.weight", "another eps: v is divided by ‖v‖ + 0.001", lambda m: unnormed(m, eps=1e-3)),
    ("pos.weight", "g is all 1 in the port", changed("pos.weight_g", np.ones_like)),
    ("pos.weight", "without g", lambda m: unnormed(m) | {"pos.weight": m["pos.weight_v"]}),
    ("pos.weight", "flipped along its axis 2", changed("pos.weight_v", lambda v: v[..., ::-1])),
    ("q.weight", "transposed", changed("q.weight", np.transpose)),
    ("q.weight", "transposed", lambda m: as_paddle(changed("q.weight", np.transpose)(m))),
    ("q.weight", "transposed", lambda m: as_flax(changed("q.weight", np.transpose)(m))),
    (
        "conv1.weight",
        "flipped",
        lambda m: as_flax(changed("conv1.weight", lambda w: w[..., ::-1, ::-1])(m)),
    ),
    ("conv1.weight", "transposed", changed("conv1.weight", lambda w: w.swapaxes(2, 3))),
    (
        "head.weight",
        "reshaped",
        lambda m: as_paddle(m) | {"head.weight": m["head.weight"].reshape(32, 5)},
    ),
    ("conv1.weight", "folded with 0.001, and not 1e-05", lambda m: folded(m, eps=1e-3)),
    ("conv2.bias", "folded with 0.001", lambda m: renamed(as_mlx(folded(m, eps=1e-3)))),
    ("conv2.bias", "layer's own bias", lambda m: folded(without(m, "conv2.bias"))),
    ("conv2.weight", "not folded", lambda m: folded(m) | {"conv2.weight": m["conv2.weight"]}),
    ("bn1.running_var", "all 1 in the port", changed("bn1.running_var", np.ones_like)),
    ("q.bias", "initial value", changed("q.bias", np.zeros_like)),
    ("q.weight", "initial value", changed("q.weight", fresh)),
    ("q.weight", "the original's k.weight", lambda m: m | {"q.weight": m["k.weight"]}),
    ("norm.weight", "the original -1", changed("norm.weight", lambda w: w - 1)),
    ("q.weight", "0.125 times", changed("q.weight", lambda w: w / 8)),
    ("q.weight", "another order", changed("q.weight", lambda w: np.roll(w, 1, 0))),
    ("q.bias", "the port holds NaN", changed("q.bias", lambda b: b * np.nan)),
]


@pytest.mark.parametrize(("name", "cause", "port"), WRONG)
def test_a_wrong_port_fails_with_its_cause(compare, name, cause, port):
    report = compare(port(model()))
    assert report.verdict == "fail", report
    assert cause in having(report, "differs")[name].cause, report
    assert all(m.original.name.startswith(name[:4]) for m in having(report, "differs").values())


def test_a_difference_has_its_worst_slice_and_no_cause_that_was_not_confirmed(compare):
    port = model()
    port["q.weight"][3, 1] += 0.01
    port["q.weight"][20, 4] = 9
    port["pos.weight_g"][2] *= 1.01
    found = having(compare(port), "differs")
    worst = found["q.weight"].difference
    assert (worst.wrong, worst.slices, worst.worst_slice, worst.port) == (2, 32, 20, 9)
    assert worst.original == model()["q.weight"][20, 4]
    assert found["pos.weight"].difference.worst_slice == 2
    assert found["pos.weight"].difference.error == pytest.approx(0.01, rel=1e-3)
    assert [match.cause for match in found.values()] == ["", ""]


def test_a_copied_g_is_held_to_the_bound_of_a_copy(compare):
    port = changed("pos.weight_g", lambda g: g * 1.02)(model())
    assert [*having(compare(cast(port, BFLOAT16)), "differs")] == ["pos.weight"]


def test_a_long_norm_that_is_far_off_is_no_pass(compare):
    original = {"pos.weight_v": draw(0, 3, 256, 256), "pos.weight_g": draw(1, 3, 1, 1)}
    port = unnormed(original)
    port["pos.weight"][1] *= 1.0005
    assert [*having(compare(port, original), "ambiguous")] == ["pos.weight"]
    assert compare(port, original, accept="pos").ok
    port["pos.weight"][1, 0, 0] *= 1.0005
    assert compare(port, original).verdict == "fail"


def test_tensors_without_a_partner_fail_until_they_are_paired_or_set_aside(compare):
    port = without(model(), "bn2", "norm") | {"extra.weight": draw(0, 7)}
    report = compare(port)
    lonely = {"extra.weight", "norm.weight", *(f"bn2.{role}" for role in STATISTICS)}
    assert (report.verdict, {*having(report, "unpaired")}) == ("fail", lonely)
    report = compare(port, ignore=["bn2", "*orm.weight", "extra.*", "absent"])
    assert report.ok
    assert {*having(report, "set aside")} == lonely
    assert "--ignore absent names no tensor." in report.notes
    assert compare(port, ignore="*").verdict == "inconclusive"


def test_the_users_pairs_come_before_names_and_content(compare):
    port = without(model(), "q.", "k.")
    for new, old in (("q", "k"), ("k", "q")):
        port |= {f"{new}.{role}": model()[f"{old}.{role}"] for role in ("weight", "bias")}
    assert compare(port).verdict == "fail"
    assert compare(port, pair={"q.*": "k.*", "k": "q"}).ok
    assert compare(model(), pair={"q": "k", "k": "q"}).verdict == "fail"
    for pair, words in (({"x": "q"}, "port has no"), ({"q": "x"}, "original has no")):
        with pytest.raises(UsageError, match=words):
            compare(port, pair=pair)
    with pytest.raises(UsageError, match="as many stars"):
        compare(port, pair={"q*": "k"})


def test_content_does_not_pair_across_roles_or_layers(compare):
    for a, b in (("bn1.weight", "bn1.bias"), ("q.bias", "k.bias")):
        port = model() | {a: model()[b], b: model()[a]}
        assert compare(renamed(port)).verdict == "fail"


def test_a_list_that_folding_renumbered_is_paired_by_content(compare):
    original = {}
    for place in (0, 2, 4):
        original |= {f"{place}.weight": draw(place, 4, 4, 3), **batch_norm(place + 1, place, 4)}
    port = folded(original, [(place, place + 1) for place in (0, 2, 4)])
    port = {f"{int(name[0]) // 2}{name[1:]}": x for name, x in port.items()}
    assert compare(port, original, strict=True).ok


def test_layers_in_another_order_are_no_pass(compare):
    original = {f"layers.{k}.weight": draw(k, 3, 4) for k in range(3)}
    port = {f"dense_{k}.weight": draw(2 - k, 3, 4) for k in range(3)}
    report = compare(port, original)
    assert report.verdict == "inconclusive"
    assert "suggest a swap" in having(report, "ambiguous")["layers.2.weight"].detail
    assert compare(port, original, accept="dense_*").ok
    renumbered = {f"layers.{k + 1}.weight": draw(2 - k, 3, 4) for k in range(3)}
    assert compare(renumbered, original).verdict == "fail"


def test_content_does_not_hide_a_swap(compare):
    original = {f"l.{k}.{x}.weight": draw(k + ord(x), 3, 4) for k in (0, 2) for x in "qk"}
    port = {name.replace("2", "1"): x for name, x in original.items()}
    assert compare(port, original, strict=True).ok
    port["l.0.q.weight"], port["l.0.k.weight"] = port["l.0.k.weight"], port["l.0.q.weight"]
    assert compare(port, original).verdict == "fail"
    port = {k.replace("q", "query").replace("k", "key"): x for k, x in port.items()}
    assert compare(port, original).verdict == "fail"


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (("dense.weight", "dense_1.weight"), ("fc1.weight", "fc2.weight")),
        (("enc.lin.weight", "dec.lin.weight"), ("encoder.fc.weight", "decoder.fc.weight")),
        (("ln.g", "ln.b"), ("ln.weight", "ln.bias")),
        (("a.query.weight", "a.key.weight"), ("attn.q_proj.weight", "attn.k_proj.weight")),
        (("attention_norm.g", "ffn_norm.g"), ("attn_ln.weight", "post_attention_ln.weight")),
        (("rnn.forward_layer.w", "rnn.backward_layer.w"), ("lstm.w", "lstm.w_reverse")),
    ],
)
def test_renamed_layers_pass_unless_their_names_suggest_a_swap(compare, ours, theirs):
    values = [draw(0, 6), draw(1, 6)]
    original = dict(zip(theirs, values, strict=True))
    assert compare(dict(zip(ours, values, strict=True)), original, strict=True).ok
    assert not compare(dict(zip(ours[::-1], values, strict=True)), original).ok


def test_equal_layers_cannot_be_swapped(compare):
    ones, trained = np.ones(4, np.float32), draw(0, 4)
    original = {"a.0.weight": ones, "a.1.weight": trained, "b.weight": ones}
    assert compare({"z.0.scale": ones, "z.1.scale": trained, "y.scale": ones}, original).ok


def test_a_tied_weight_may_be_saved_once_but_a_cloned_layer_may_not(compare):
    port = {"embed.weight": draw(0, 5, 3), "l.0.weight": draw(1, 3, 3)}
    assert compare(port, port | {"head.weight": draw(0, 5, 3), "loss": draw(2, 1)}).ok
    assert compare(port, port | {"head.weight": draw(2, 5, 3)}).verdict == "fail"
    assert (
        compare({"emb": draw(0, 0, 3)}, dict.fromkeys(["emb", "b"], draw(0, 0, 3))).verdict
        == "fail"
    )
    assert compare(port, port | {"copy.weight": draw(1, 3, 3)}).verdict == "inconclusive"
    assert compare(port, port | {"copy.weight": draw(1, 3, 3)}, accept="copy").ok
    assert compare(port, port | {"l.1.weight": draw(1, 3, 3)}).verdict == "fail"


def test_a_batch_norm_may_become_a_scale_and_a_bias(compare):
    original = batch_norm("bn", 0, 5)
    port = folded(original | {"x.weight": np.ones(5, np.float32)}, [("x", "bn")])
    assert compare(port, original).ok
    assert compare(original, {k.replace("x", "bn"): x for k, x in port.items()}).ok
    assert compare(without(original, "bn.running"), original).verdict == "fail"


@pytest.mark.parametrize("channels", [6, 32])
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_a_fault_within_the_bounds_of_half_precision_is_told_by_its_bits(compare, dtype, channels):
    original = {"conv1.weight": draw(0, channels, 12, 3), **batch_norm("bn1", 1, channels)}
    original["bn1.running_var"] += 0.1
    for tensors in (original, cast(original, dtype)):
        assert compare(cast(folded(tensors, [("conv1", "bn1")]), dtype), original).ok
    report = compare(cast(folded(original, [("conv1", "bn1")], eps=1e-3), dtype), original)
    assert "folded with 0.001" in having(report, "differs")["conv1.weight"].cause


def test_a_factor_within_the_bounds_of_half_precision_is_not_rounding(compare):
    original = {"pos.weight_v": draw(0, 64, 8, 7), "pos.weight_g": draw(1, 64, 1, 1)}
    right, in_half = unnormed(original), unnormed(cast(original, BFLOAT16))
    for port, source, factor in (
        (right, original, 1.045),
        (right, original, 0.99),
        (in_half, original, 1.03),
        (right, right, 1.002),
    ):
        assert compare(cast(port, BFLOAT16), source).ok
        scaled = {"pos.weight": port["pos.weight"].astype(float) * factor}
        cause = having(compare(cast(scaled, BFLOAT16), source), "differs")["pos.weight"].cause
        assert float(cause.split()[3]) == pytest.approx(factor, abs=2e-3), cause
    single = {name: x[:1] for name, x in cast(original, BFLOAT16).items()}
    scaled = {"pos.weight": unnormed(single)["pos.weight"].astype(float) * 1.045}
    assert not compare(cast(scaled, BFLOAT16), single).ok
    nudged = {"pos.weight": right["pos.weight"] * (1 + draw(2, 64, 8, 7).clip(-1, 1) / 300)}
    assert compare(cast(nudged, BFLOAT16), right).verdict == "inconclusive"
    right["pos.weight"][5] *= 1.02
    assert compare(cast(right, BFLOAT16), original).verdict == "inconclusive"


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.sampled_from([np.float16, BFLOAT16]),
    st.integers(0, 999),
    st.sampled_from([1, 2, 5, 16, 200]),
    st.sampled_from([1, 3, 9, 100]),
    st.sampled_from([0, 1e-3, 1]),
    st.booleans(),
)
def test_rounding_is_not_taken_for_a_fault(dtype, seed, channels, length, spread, was_half):
    """Channels that are all alike share their errors, which then do not cancel."""
    random = np.random.default_rng(seed)
    v = random.normal(size=(channels, length)).astype(dtype if was_half else np.float32)
    starts = random.uniform(0.01, 2, (2, 1))
    scale, var = (starts + spread * random.uniform(size=(2, channels))).astype(v.dtype)
    kernel = Folded.of_norm(Stored.of(v, 0), {"weight": scale, "var": var}, 0, 1e-5, False)
    x, gain = v.astype(dtype), scale.astype(dtype)[:, None]
    std = np.sqrt(var.astype(dtype) + dtype(1e-5))[:, None]
    for w in (x * (gain / std), x * gain / std, kernel.effective.astype(dtype)):
        pair = Alignment(Stored.of(w, 0), kernel, next(rearrangements(v.shape, v.shape)))
        assert pair.agrees()
        assert not list(drifts(pair))


def test_a_port_that_was_rounded_and_widened_again_passes_with_a_warning(compare):
    original = model() | {"norm.weight": 1 + draw(0, 32) / 10**4}
    for tensors in (original, folded(unnormed(original))):
        port = cast(cast(tensors, BFLOAT16), np.float32)
        report = compare(port, original)
        assert report.ok, report
        assert "in float32, but rounded to bfloat16" in report.warnings[0]
    assert compare(port, original, strict=True).verdict == "fail"
    assert compare(changed("q.weight", lambda w: w * 2)(port), original).verdict == "fail"
    assert "more precision" in having(compare(original, port), "differs")["q.weight"].cause
    untouched = changed("norm.weight", np.ones_like)(original)
    assert "initial value" in having(compare(untouched, original), "differs")["norm.weight"].cause


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_float8_is_a_narrower_dtype(compare, dtype):
    original = without(model(), "mask", "pos.weight", "bn")
    assert compare(cast(original, dtype), original).ok
    wrong = changed("q.weight", lambda w: w * 1.1)(original)
    assert not compare(cast(wrong, dtype), original).ok


def test_extras_that_no_model_computes_with_fail_nothing(tmp_path):
    def verdict(port, original):
        for name, tensors in (("port", port), ("original", original)):
            np.savez(tmp_path / name, **{"fc.weight": draw(0, 3, 2)} | tensors)
        return compare_checkpoints(tmp_path / "port.npz", tmp_path / "original.npz").verdict

    empty = {"z.weight_v": draw(0, 0, 3), "z.weight_g": draw(0, 0, 1)}
    z = (draw(0, 4) + 1j * draw(1, 4)).astype(complex) / 3
    assert verdict({"bn.num_batches_tracked": 0}, {"bn.num_batches_tracked": 9}) == "fail"
    assert verdict({}, {"bn.num_batches_tracked": 9}) == "pass"
    assert verdict({"name": "mine", "config": {"lr": 0.1}}, {"name": "theirs"}) == "pass"
    assert verdict(empty, {"z.weight": draw(0, 0, 3)}) == "pass"
    assert verdict({"fc.bias": np.zeros(3)}, {}) == "pass"
    assert verdict({"z": z.astype(np.complex64)}, {"z": z}) == "pass"
    assert verdict({"z": z.astype(np.complex64).conj()}, {"z": z}) == "fail"
    assert verdict({"more": {"w": draw(1, 3)}}, {}) == "fail"
    assert verdict({}, {"optim.weight": draw(1, 3)}) == "fail"


def test_a_layout_that_the_shape_cannot_settle_is_ambiguous(compare):
    original = {"q.weight": draw(0, 4, 4), "q.bias": draw(1, 4)}
    port = changed("q.weight", np.transpose)(original)
    report = compare(port, original)
    assert (report.verdict, [*having(report, "ambiguous")]) == ("inconclusive", ["q.weight"])
    assert compare(port, original, accept="q").ok
    assert compare(port, original, framework="paddle", against_framework="torch").ok
    for tensors, framework in ((port, "torch"), (original, "paddle")):
        report = compare(tensors, original, framework=framework, against_framework="torch")
        assert report.verdict == "fail"
    assert "ambiguous" in str(compare(original, original))


def test_a_flat_g_is_ambiguous_unless_the_default_dim_fits(compare):
    for shape, verdict in (((6, 1, 1), "pass"), ((1, 6, 1), "inconclusive")):
        original = changed("pos.weight_g", lambda g, shape=shape: g.reshape(shape))(model())
        assert compare(changed("pos.weight_g", np.ravel)(original), original).verdict == verdict


def test_a_kernel_must_have_its_frameworks_shape(compare):
    known = {"framework": "mlx", "against_framework": "torch"}
    original = {"dw.weight": draw(0, 8, 1, 5), "point.weight": draw(1, 4, 8, 1)}
    port = as_mlx(original)
    assert compare(port, original, **known).ok
    assert compare(port | {"point.weight": draw(1, 4, 8)}, original, **known).ok
    for name in original:
        assert compare(port | {name: original[name]}, original, **known).verdict == "fail"
        assert not compare(port | {name: original[name]}, original).ok
    patches = {"conv.weight": draw(0, 5, 4, 3)}
    assert compare({"conv.weight": draw(0, 5, 12)}, patches, **known).verdict == "inconclusive"


def test_a_batch_norm_follows_the_second_kernel_of_a_separable_convolution(compare):
    original = {"dw.weight": draw(0, 4, 1, 3), "pw.weight": draw(1, 4, 4, 1)}
    original |= {"pw.bias": draw(2, 4), **batch_norm("bn", 3, 4)}
    port = without(original, "dw", "pw") | {"sep.bias": original["pw.bias"]}
    port["sep.depthwise_kernel"] = original["dw.weight"].transpose(2, 0, 1)
    port["sep.pointwise_kernel"] = original["pw.weight"].T
    assert compare(port, folded(original, [("pw", "bn")]), framework="keras", eps=1e-5).ok


def test_a_depthwise_kernel_of_keras_has_a_multiplier(compare):
    original = {"dw.weight": draw(0, 8, 1, 3), **batch_norm("bn", 1, 8)}

    def as_keras(tensors):
        kernel = tensors["dw.weight"].T.reshape(3, 4, 2)
        return without(tensors, "dw.weight") | {"dw.kernel": kernel}

    plain = folded(original, [("dw", "bn")])
    for a, b in ((plain, plain), (plain, original), (original, plain)):
        assert compare(as_keras(a), b, framework="keras", eps=1e-5).ok
        assert compare(b, as_keras(a), against_framework="keras", eps=1e-5).ok


@pytest.mark.parametrize(
    ("name", "size", "is_sure"),
    [("conv", 3, True), ("0", 3, True), ("up", 3, False), ("0", 4, False), ("up.conv", 2, False)],
)
def test_a_square_kernel_that_may_be_transposed_is_ambiguous(compare, name, size, is_sure):
    original = {f"{name}.weight": draw(0, 4, 4, size), **batch_norm("bn", 1, 4)}
    report = compare(folded(original, [(name, "bn")]), original)
    assert report.verdict == ("pass" if is_sure else "inconclusive")
    assert "transposed" in str(report)


@pytest.mark.parametrize("name", ["up", "deconv"])
def test_a_batch_norm_folded_into_a_grouped_transposed_convolution(compare, name):
    kernel, norm = draw(0, 4, 3, 5), batch_norm("bn", 1, 6)
    affine = folded(norm | {"x.weight": np.ones(6, np.float32)}, [("x", "bn")])
    original = {f"{name}.weight": kernel, **norm}
    for gains, verdict in ((affine["x.weight"], "pass"), (np.roll(affine["x.weight"], 3), "fail")):
        scaled = (kernel.reshape(2, 2, 3, 5) * gains.reshape(2, 1, 3, 1)).reshape(4, 3, 5)
        port = {f"{name}.weight": scaled, f"{name}.bias": affine["x.bias"]}
        assert compare(port, original).verdict == compare(original, port).verdict == verdict


def test_a_batch_norm_folded_into_the_wrong_place_is_no_pass(compare):
    report = compare(folded(model(), (("conv1", "bn2"), ("conv2", "bn1"))))
    assert "bn2 follows conv1" in having(report, "ambiguous")["conv1.weight"].detail
    report = compare(folded(folded(model(), [("conv1", "bn1")]), [("conv2", "bn2")], axis=1))
    assert "along axis 1" in having(report, "ambiguous")["conv2.weight"].detail
    assert compare(folded(model(), eps=1e-3), eps=1e-3).ok
    original = {**batch_norm(0, 0, 4), "2.weight": draw(1, 4, 4)}
    assert compare(folded(original, [(2, 0)]), original).verdict == "inconclusive"


def test_batch_norms_that_were_never_trained_fold_too(compare):
    original = model()
    for norm in ("bn1", "bn2"):
        start = zip(STATISTICS, np.float32([1, 0, 0, 1]), strict=True)
        original |= {f"{norm}.{role}": np.full(8, x) for role, x in start}
    assert compare(cast(folded(original), BFLOAT16), original).ok


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16])
@pytest.mark.parametrize("name", ["q.weight", "pos.weight_v"])
def test_nan_on_both_sides_is_no_pass(compare, name, dtype):
    broken = cast(changed(name, lambda x: x * np.nan)(model()), dtype)
    assert compare(broken, broken).verdict == "inconclusive"
    assert compare(broken, broken, strict=True).verdict == "fail"


def test_a_zero_slice_of_v_is_no_pass_after_a_cast(compare):
    original = model()
    original["pos.weight_v"][2] = 0
    assert [*having(compare(cast(original, BFLOAT16), original), "broken")] == ["pos.weight"]


def test_casts_may_truncate_and_flush_but_not_overflow(compare):
    original = {
        "x": np.float32([1.0078, 3e-7, 1e-9, 7]),
        "n": np.array([2**53 + 1]),
        "e": draw(0, 0),
    }
    truncated = (original["x"].view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)
    assert compare(original | {"x": truncated}, original).ok
    assert compare(cast(original, np.float16), cast(original, BFLOAT16)).ok
    assert not compare(original | {"n": np.array([2**53])}, original).ok
    small = {"x": draw(0, 9) / 10**5}
    assert compare({"x": np.zeros(9, np.float16)}, small).verdict == "inconclusive"
    largest = {"x": np.float32([1, np.finfo(np.float32).max])}
    assert compare(cast(largest, BFLOAT16), largest).verdict == "fail"
    large = {"x": np.float32([1, 1e5])}
    assert compare(cast(large, np.float16), large).verdict == "fail"
    assert "does not fit" in str(compare({"x": np.float32([1, 2, 3])}, large))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from([np.float16, BFLOAT16, np.float32, np.float64]),
    st.integers(0, 999),
    st.integers(1, 300),
    st.integers(-4, 2),
    st.integers(-18, 2),
)
def test_the_bounds_cover_each_step_in_the_narrow_dtype(dtype, seed, length, small, smaller):
    random, rounding = np.random.default_rng(seed), Rounding.through({np.dtype(dtype).name})
    wide = np.promote_types(dtype, np.float32)
    v, g = random.normal(size=(16, length)) * 2.0**small, random.normal(size=16) * 2.0**smaller
    x, scale = v.astype(dtype), g.astype(dtype)[:, None]
    n = np.sqrt(np.square(x, dtype=wide).sum(1, keepdims=True)).astype(dtype)
    for w in (scale * (x / n), scale / n * x, scale * x / n, scale * (x * (1 / n).astype(dtype))):
        assert Normed.of_pair(v, g, 0, Convention()).agrees(w, rounding)

    vectors = {"weight": g, "var": random.uniform(size=16) ** 8}
    vectors |= {"mean": random.normal(size=16), "bias": random.normal(size=16)}
    scale, var, mean, bias = (y.astype(dtype) for y in vectors.values())
    gain = scale * (1 / np.sqrt(var + dtype(1e-5))).astype(dtype)
    kernel = Folded.of_norm(Stored.of(v, 0), vectors, 0, 1e-5, False)
    assert kernel.agrees(x * gain[:, None], rounding)
    assert kernel.agrees(x * scale[:, None] / np.sqrt(var + dtype(1e-5))[:, None], rounding)
    shift = Folded.of_norm(Stored.of(v[:, 0], 0), vectors, 0, 1e-5, True)
    assert shift.agrees(x[:, 0] * gain + (bias - mean * gain), rounding)


def attention(name="in_proj_", sizes=(8, 8, 8), blocks=2):
    """Fused in torch's layout, and apart in flax's, with the heads split."""
    fused, apart = {}, {}
    for k in range(blocks):
        kernel, bias = draw(k, sum(sizes), 8), draw(k + 9, sum(sizes))
        fused |= {f"l.{k}.attn.{name}weight": kernel, f"l.{k}.attn.{name}bias": bias}
        cuts = (np.split(x, np.cumsum(sizes)[:-1]) for x in (kernel, bias))
        for member, w, b in zip(("query", "key", "value"), *cuts, strict=True):
            apart[f"Attention_{k}/{member}/kernel"] = w.T.reshape(8, -1, 4)
            apart[f"Attention_{k}/{member}/bias"] = b.reshape(-1, 4)
    return fused, apart


def exchanged(tensors, a, b):
    return {re.sub(f"{a}|{b}", lambda m: b if m[0] == a else a, k): x for k, x in tensors.items()}


@pytest.mark.parametrize(("name", "sizes"), [("in_proj_", (8, 8, 8)), ("qkv_proj.", (16, 4, 4))])
def test_a_fused_projection_may_be_split_but_not_mixed_up(compare, name, sizes):
    fused, apart = attention(name, sizes)
    for report in (compare(cast(apart, BFLOAT16), fused), compare(fused, apart)):
        assert report.ok, report
        assert "12 weights cut from a fused tensor" in str(report)
    wrong = exchanged(apart, "key", "value")
    assert compare(wrong, fused).verdict == compare(fused, wrong).verdict == "fail"
    assert not compare(exchanged(apart, "_0", "_1"), fused).ok
    assert compare(without(apart, "Attention_1/key"), fused).verdict == "fail"
    for key in apart:
        report = compare(changed(key, lambda x: x * 1.001)(apart), fused)
        assert [m.port.name for m in having(report, "differs").values()] == [key]


def test_a_fused_projection_is_ambiguous_if_its_name_does_not_give_its_order(compare):
    for name in ("fc.", "query_key_value."):
        fused, apart = attention(name)
        assert compare(apart, fused).verdict == "inconclusive"
        assert compare(apart, fused, accept="*.attn").ok
    by_head = {
        name: x.reshape(3, 2, 4, -1).swapaxes(0, 1).reshape(x.shape) for name, x in fused.items()
    }
    report = compare(apart, by_head)
    assert (report.verdict, "each of 2 heads" in str(report)) == ("inconclusive", True)


def cells(gates):
    """One cell as each framework has it. The biases cancel, so that their sum loses digits."""
    n = len(gates)
    ih, hh, first = draw(0, 5 * n, 3), draw(1, 5 * n, 5), draw(2, 5 * n)
    second = draw(3, 5 * n) / 10 - first
    torch = {"weight_ih_l0": ih, "weight_hh_l0": hh, "bias_ih_l0": first, "bias_hh_l0": second}
    keras = {"cell.kernel": ih.T, "cell.recurrent_kernel": hh.T, "cell.bias": first + second}
    mlx, flax = {"Wx": ih, "Wh": hh, "bias": first + second}, {}
    for k, gate in enumerate(gates):
        at = slice(5 * k, 5 * k + 5)
        flax |= {f"i{gate}.kernel": ih[at].T, f"h{gate}.kernel": hh[at].T}
        flax[f"{'i' if n == 3 else 'h'}{gate}.bias"] = (first + second)[at]
    if n == 3:
        keras["cell.bias"] = np.stack([first, second])
        keras = {name: x[..., np.r_[5:10, :5, 10:15]] for name, x in keras.items()}
        mlx |= {"b": np.r_[mlx.pop("bias")[:10], first[10:]], "bhn": second[10:]}
        flax |= {"in.bias": first[10:], "hn.bias": second[10:]}
    names = {"Wx": "weight_ih", "Wh": "weight_hh", "bias": "bias", "b": "bias", "bhn": "bias_n"}
    each = torch, keras, mlx, flax, {names[name]: x for name, x in mlx.items()}
    return [{f"rnn.{name}": x for name, x in tensors.items()} for tensors in each]


@pytest.mark.parametrize("gates", ["ifgo", "rzn"])
def test_a_recurrent_cell_is_compared_gate_by_gate(compare, gates):
    for port, original in permutations(cells(gates), 2):
        report = compare(cast(port, np.float16), original)
        assert report.ok, report
    torch, *ports = cells(gates)
    for port in ports:
        for name in port:
            assert compare(changed(name, lambda x: x * 1.001)(port), torch).verdict == "fail"
    in_another_order = {name: np.roll(x, 5, 0) for name, x in torch.items()}
    assert "holds the values of" in str(compare(ports[0], in_another_order))
    assert compare(ports[0], changed("rnn.bias_hh_l0", np.zeros_like)(torch)).verdict == "fail"


@pytest.mark.parametrize(("gates", "verdict"), [("ifgo", "pass"), ("rzn", "fail")])
def test_only_an_lstm_may_sum_all_its_biases(compare, gates, verdict):
    original = cells(gates)[0]
    ih, hh, first, second = original.values()
    assert compare({"W": ih, "U": hh, "b": first + second}, original).verdict == verdict
    assert compare({"W": ih, "U": hh, "b": first}, original).verdict == "fail"


def test_one_tensor_is_read_at_a_time_and_progress_is_shown(tmp_path, monkeypatch, capsys):
    original = {f"layer{k}.weight": draw(k, 512, 1024) for k in range(16)}
    port = {f"other{name}": x.T.astype(np.float16) for name, x in original.items()}
    files = save(tmp_path / "port", port), save(tmp_path / "original", original)
    monkeypatch.setattr(progress, "INTERVAL", 0)
    tracemalloc.start()
    try:
        assert compare_checkpoints(*files).ok
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * 2**21
    assert "32 of 32 tensors read" in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_and_its_reports(tmp_path):
    name = "<b>\x1b[31m|x"
    save(tmp_path / "a", changed("pos.weight_g", np.flip)(model()) | {name: draw(0, 3)})
    save(tmp_path / "b", model())
    files = ("--json", "r.json", "--html", "r.html", "--markdown", "r.md")
    run = weightcheck("checkpoint", "a", "--against", "b", *files, cwd=tmp_path)
    assert run.returncode == 1, run.stderr
    page, markdown = ((tmp_path / file).read_text() for file in ("r.html", "r.md"))
    for text in (run.stdout, page, markdown):
        assert "g is permuted" in text
        assert "\x1b" not in text
    assert "<b>" not in page + markdown
    assert "head.weight" in page
    data = json.loads((tmp_path / "r.json").read_text())
    assert (data["kind"], data["verdict"]) == ("comparison", "fail")
    assert data["weights"][1]["port"]["name"] == name

    assert weightcheck("checkpoint", "b", "--against", "b", cwd=tmp_path).returncode == 0
    for more, words in (
        (("--against", "b", "--json", "b"), "a part of the checkpoint"),
        (("--against", "b", "--dtype", "float16"), "--dtype has no use"),
        (("--against", "b", "--framework", "jx"), "framework"),
        (("--ignore", "x"), "needs --against"),
    ):
        run = weightcheck("checkpoint", "a", *more, cwd=tmp_path)
        assert (run.returncode, words in run.stderr) == (2, True), run.stderr
