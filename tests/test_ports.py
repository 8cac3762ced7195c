"""`weightcheck checkpoint --against`, on small models that the tests build."""

import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file
from support import weightcheck

from weightcheck import UsageError, compare_checkpoints
from weightcheck.checkpoints import progress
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
    values = reversed(without(unnormed(tensors), "bn1.num").values())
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
    (
        "q.weight",
        "rounded to bfloat16",
        changed("q.weight", lambda w: w.astype(BFLOAT16).astype(w.dtype)),
    ),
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
    assert (report.verdict, {*having(report, "set aside")}) == ("pass", lonely)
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


def test_layers_in_another_order_draw_a_warning(compare):
    original = {f"layers.{k}.weight": draw(k, 3, 4) for k in range(3)}
    port = {f"dense_{k}.weight": draw(2 - k, 3, 4) for k in range(3)}
    report = compare(port, original)
    assert report.ok
    assert "dense_0.weight holds layers.2.weight" in report.warnings[0]
    assert compare(port, original, strict=True).verdict == "fail"
    renumbered = {f"layers.{k + 1}.weight": draw(2 - k, 3, 4) for k in range(3)}
    assert compare(renumbered, original).verdict == "fail"


def test_content_does_not_hide_a_swap(compare):
    original = {f"l.{k}.{x}.weight": draw(k + ord(x), 3, 4) for k in (0, 2) for x in "qk"}
    port = {name.replace("2", "1"): x for name, x in original.items()}
    assert compare(port, original, strict=True).ok
    port["l.0.q.weight"], port["l.0.k.weight"] = port["l.0.k.weight"], port["l.0.q.weight"]
    assert compare(port, original).verdict == "fail"
    port = {k.replace("q", "query").replace("k", "key"): x for k, x in port.items()}
    assert "suggest a swap" in compare(port, original).warnings[0]


def test_a_tied_weight_may_be_saved_once_but_a_cloned_layer_may_not(compare):
    port = {"embed.weight": draw(0, 5, 3), "l.0.weight": draw(1, 3, 3)}
    assert compare(port, port | {"head.weight": draw(0, 5, 3), "loss": draw(2, 1)}).ok
    assert compare(port, port | {"head.weight": draw(2, 5, 3)}).verdict == "fail"
    assert (
        compare({"emb": draw(0, 0, 3)}, dict.fromkeys(["emb", "b"], draw(0, 0, 3))).verdict
        == "fail"
    )
    assert compare(port, port | {"copy.weight": draw(1, 3, 3)}).verdict == "fail"
    assert compare(port, port | {"l.1.weight": draw(1, 3, 3)}).verdict == "fail"


def test_a_batch_norm_may_become_a_scale_and_a_bias(compare):
    original = batch_norm("bn", 0, 5)
    port = folded(original | {"x.weight": np.ones(5, np.float32)}, [("x", "bn")])
    assert compare(port, original).ok
    assert compare(original, {k.replace("x", "bn"): x for k, x in port.items()}).ok
    assert compare(without(original, "bn.running"), original).verdict == "fail"


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_a_fault_within_the_bounds_of_half_precision_is_told_by_its_bits(compare, dtype):
    original = {"conv1.weight": draw(0, 32, 8, 3), **batch_norm("bn1", 1, 32)}
    original["bn1.running_var"] += 0.15
    for tensors in (original, cast(original, dtype)):
        assert compare(cast(folded(tensors, [("conv1", "bn1")]), dtype), original).ok
    report = compare(cast(folded(original, [("conv1", "bn1")], eps=1e-3), dtype), original)
    assert "folded with 0.001" in having(report, "differs")["conv1.weight"].cause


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
    for w in (scale * (x / n), scale / n * x, scale * (x * (1 / n).astype(dtype))):
        assert Normed.of_pair(v, g, 0, Convention()).agrees(w, rounding)

    vectors = {"weight": g, "var": random.uniform(size=16) ** 8}
    vectors |= {"mean": random.normal(size=16), "bias": random.normal(size=16)}
    scale, var, mean, bias = (y.astype(dtype) for y in vectors.values())
    gain = scale * (1 / np.sqrt(var + dtype(1e-5))).astype(dtype)
    kernel = Folded.of_norm(Stored.of(v, 0), vectors, 0, 1e-5, False)
    assert kernel.agrees(x * gain[:, None], rounding)
    shift = Folded.of_norm(Stored.of(v[:, 0], 0), vectors, 0, 1e-5, True)
    assert shift.agrees(x[:, 0] * gain + (bias - mean * gain), rounding)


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
