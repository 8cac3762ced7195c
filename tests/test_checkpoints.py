"""`weightcheck checkpoint`, on files that the tests write."""

import json
import os
import tracemalloc
from dataclasses import replace
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import bench_for, weightcheck

from weightcheck.checkpoints import slices
from weightcheck.checkpoints.accuracy import accuracies
from weightcheck.checkpoints.examine import examine
from weightcheck.checkpoints.files import Reader, Tensor
from weightcheck.checkpoints.hazards import hazards
from weightcheck.checkpoints.pairs import dims, find_pairs
from weightcheck.errors import UsageError
from weightcheck.impls.references.numpy import weight_norm
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import FLOAT16, FLOAT32
from weightcheck.oracles.slicing import Slicing
from weightcheck.planning.options import Options
from weightcheck.properties.case import Case
from weightcheck.render import sheets

REFERENCE = "ref-numpy/weight_norm"
FLOAT32_ONLY = Options(op="weight_norm", dtypes=["float32"])


def weights(*shape):
    return np.random.default_rng(0).uniform(0.5, 1, shape).astype(np.float32)


def layer(name="conv"):
    return {f"{name}.weight_v": weights(4, 3, 5), f"{name}.weight_g": weights(4, 1, 1)}


def parts_of(v, g, dim=0):
    case = Case({"v": np.asarray(v, float), "g": np.asarray(g, float)}, {"dim": dim})
    return slices.split(case, Slicing.of(case.first.shape, dim, Convention()))


def accuracy_of(function, parts, format):
    bench = bench_for(function, "weight_norm", dtype=format.name)
    with np.errstate(all="ignore"):
        return accuracies(parts, format, {"target": bench})[0]


def naive(v, g, dim):
    return g * v / np.sqrt((v * v).sum(1, keepdims=True))


@pytest.fixture(scope="module")
def reader():
    with Reader() as reader:
        yield reader


@pytest.mark.parametrize(
    ("v", "g", "right"),
    [
        ((4, 3, 5), (4, 1, 1), [0]),
        ((768, 48, 128), (1, 1, 128), [2]),
        ((4, 4), (1, 4), [1]),
        ((4, 3, 5), (3,), [1]),
        ((4, 4, 5), (4,), [0, 1]),
        ((4, 3), (), [None]),
        ((4, 3), (1,), [None]),
        ((4, 3), (1, 1), [None]),
        ((1, 3, 7), (1, 1, 1), [0]),
        ((4,), (4,), [0]),
        ((4, 3), (5, 1), []),
        ((4, 3), (4, 3), []),
    ],
)
def test_dim_comes_from_the_shape_of_g(v, g, right):
    assert dims(v, g) == right


def test_pairs_are_found_under_each_name_and_nothing_else_is():
    shapes = {
        "up.10.weight_v": (4, 3),
        "up.10.weight_g": (4, 1),
        "up.2.parametrizations.weight.original1": (4, 3),
        "up.2.parametrizations.weight.original0": (1, 3),
        "paddle.weight_v": (4, 3),
        "paddle.weight_g": (4,),
        "rnn.weight_hh_l0_v": (8, 2),
        "rnn.weight_hh_l0_g": (8, 1),
        "spectral.weight_v": (3,),
        "spectral.weight_u": (4,),
        "rwkv.time_mix_v": (1, 1, 8),
        "rwkv.time_mix_g": (1, 1, 8),
        "lonely.weight_g": (4, 1),
        "odd.weight_v": (4, 3),
        "odd.weight_g": (7,),
    }
    pairs, skipped = find_pairs({k: Tensor(k, "float32", s, None) for k, s in shapes.items()})
    assert [(pair.name, pair.dims) for pair in pairs] == [
        ("paddle.weight", [0]),
        ("rnn.weight_hh_l0", [0]),
        ("up.2.weight", [1]),
        ("up.10.weight", [0]),
    ]
    assert skipped == [
        "lonely.weight_g has no lonely.weight_v beside it",
        "odd.weight: g has shape (7,), which fits no dim of v's shape (4, 3)",
    ]


@pytest.mark.parametrize("part", [slices.PART, 4])
def test_slices_at_risk_are_named(part, monkeypatch):
    monkeypatch.setattr(slices, "PART", part)
    rows = [[3, 4], [300, 400], [0, 0], [3e-4, 4e-4], [np.nan, 1], [3e19, 4e19], [3e-30, 0]]
    parts = parts_of(rows, np.ones((7, 1)))
    with np.errstate(all="ignore"):
        half, single = hazards(parts, FLOAT16), hazards(parts, FLOAT32)
    assert (half.zero, half.overflow, half.underflow, half.not_finite) == ([2], [1, 5], [3, 6], [4])
    assert (single.zero, single.overflow, single.underflow) == ([2], [5], [6])
    assert half.rounding_error == np.inf
    assert 0 < single.rounding_error < 2**-23


def test_a_long_slice_underflows_although_its_sum_would_not():
    with np.errstate(all="ignore"):
        assert hazards(parts_of(np.full((1, 2**14), 1e-4), [[1]]), FLOAT16).underflow == [0]


@pytest.mark.parametrize("part", [slices.PART, 2])
def test_a_wrong_slice_is_an_error_in_the_working_range_and_a_warning_beyond(part, monkeypatch):
    monkeypatch.setattr(slices, "PART", part)
    half = accuracy_of(naive, parts_of([[3, 4], [300, 400], [0, 0]], [[1]] * 3), FLOAT16)
    assert (half.status, half.wrong, half.unjudged, half.not_finite) == ("fail", [1], [2], [2])
    assert (half.error, half.worst_slice) == (1, 1)
    huge = parts_of([[3, 4], [3e19, 4e19]], [[1]] * 2)
    assert accuracy_of(naive, huge, FLOAT32).status == "warn"
    assert accuracy_of(weight_norm, huge, FLOAT32).status == "pass"


def test_the_error_is_that_of_the_worst_slice():
    def last_slice_off(v, g, dim):
        return weight_norm(v, g, dim) * np.float32([1, 1, 1.001])

    found = accuracy_of(last_slice_off, parts_of(weights(5, 3), weights(1, 3), dim=1), FLOAT32)
    assert (found.worst_slice, found.wrong) == (2, [2])
    assert found.error == pytest.approx(1e-3, rel=1e-3)


def test_nothing_passes_that_was_not_judged():
    def declines(v, g, dim):
        raise NotImplementedError

    assert accuracy_of(declines, parts_of([[3, 4]], [[1]]), FLOAT32).status == "unsupported"
    assert accuracy_of(naive, parts_of([[0, 0]], [[1]]), FLOAT32).status == "inconclusive"
    assert accuracy_of(lambda v, g, dim: v[0], parts_of([[3, 4]], [[1]]), FLOAT32).status == "fail"


def test_a_pair_may_span_shards(tmp_path, reader):
    tensors, places = layer(), {}
    tensors["conv.weight_v"] = tensors["conv.weight_v"].astype(ml_dtypes.bfloat16)
    for number, (name, values) in enumerate(tensors.items()):
        places[name] = f"{number}.safetensors"
        save_file({name: values}, tmp_path / places[name])
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": places}), "utf-8-sig")
    for path in (index, tmp_path):
        assert np.array_equal(
            reader.tensors(path)["conv.weight_v"].read(), tensors["conv.weight_v"]
        )
    with pytest.raises(UsageError, match="a part of the checkpoint"):
        examine(tmp_path, [REFERENCE], FLOAT32_ONLY, outputs=[index])
    (tmp_path / "1.safetensors").unlink()
    with pytest.raises(UsageError, match=r"1\.safetensors, which .* names, is missing"):
        reader.tensors(index)


def test_only_the_pairs_are_read(tmp_path):
    save_file(layer() | {"embedding": np.zeros(2**23, np.float32)}, tmp_path / "m.safetensors")
    tracemalloc.start()
    try:
        report = examine(tmp_path, [REFERENCE], FLOAT32_ONLY)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert report.verdict == "pass"
    assert peak < 2**23


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda whole: whole[:-1], "is truncated: it has"),
        (lambda whole: whole[:20], "is truncated: it has 20 bytes"),
        (lambda whole: whole[:5], "is truncated"),
        (lambda whole: b"", "is empty"),
        (lambda whole: whole.replace(b"shape", b"shade"), "is damaged"),
        (lambda whole: (2**40).to_bytes(8, "little") + whole[8:], "the limit is 100,000,000"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "LFS pointer"),
        (lambda whole: b"<!doctype html><title>Not found</title>", "is a web page"),
        (lambda whole: b"PK\x03\x04" + bytes(99), "zip archive has no end"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, reader, damage, words):
    save_file(layer(), path := tmp_path / "model.safetensors")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UsageError, match=words):
        reader.tensors(path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "not valid JSON"),
        ('{"layers": 12}', "needs a weight_map"),
        ('{"weight_map": {"a": "../other.safetensors"}}', "outside its folder"),
        ('{"weight_map": {"a": "m.safetensors"}}', "does not hold it"),
    ],
)
def test_a_bad_index_is_refused_with_the_cause(tmp_path, reader, text, words):
    save_file(layer(), tmp_path / "m.safetensors")
    (index := tmp_path / "index.json").write_text(text)
    with pytest.raises(UsageError, match=words):
        reader.tensors(index)


@pytest.mark.slow
@pytest.mark.parametrize("zipped", [True, False])
def test_torch_files_are_read_as_weights_only(tmp_path, reader, zipped):
    torch = pytest.importorskip("torch")

    def saved(name, state):
        torch.save(state, tmp_path / name, _use_new_zipfile_serialization=zipped)
        return tmp_path / name

    conv = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(3, 4, 5), dim=2).bfloat16()
    path = saved("g_02500000", {"generator": conv.state_dict(), "step": 7})
    (pair,), _ = find_pairs(reader.tensors(path))
    assert (pair.name, pair.dims, pair.v.dtype) == ("generator.weight", [2], "bfloat16")
    assert pair.v.read().astype(float).tolist() == conv.parametrizations.weight.original1.tolist()

    (cut := tmp_path / "cut.pt").write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UsageError, match="truncated"):
        reader.tensors(cut)

    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "made"),)

    with pytest.raises(UsageError, match=r"would run os\.makedirs"):
        reader.tensors(saved("code.pt", {"extra": MakesAFolder()}))
    assert not (tmp_path / "made").exists()


@pytest.mark.slow
def test_each_library_is_called_in_its_own_convention(tmp_path):
    for module in ("torch", "paddle", "flax", "equinox", "mlx"):
        if not find_spec(module):
            pytest.skip(f"needs {module}")
    last = {"last.weight_v": weights(4, 3, 5), "last.weight_g": weights(1, 1, 5)}
    whole = {"whole.weight_v": weights(4, 3), "whole.weight_g": np.array(2, np.float32)}
    save_file(last | whole, tmp_path / "m.safetensors")
    for found in examine(tmp_path, [], FLOAT32_ONLY).layers:
        libraries = [result.target.partition("/")[0] for result in found.results]
        assert libraries == ["torch", "paddle", "flax", "equinox", "ref-mlx", "ref-numpy"]
        assert all(r.status == "pass" and 0 < r.error < 1e-6 for r in found.results)


@pytest.mark.slow
def test_the_command(tmp_path):
    square = {"\x1b[31m.weight_v": weights(4, 4), "\x1b[31m.weight_g": weights(4)}
    square["\x1b[31m.weight_v"][1] = 0
    save_file(square, tmp_path / "m.safetensors")
    run = weightcheck("checkpoint", ".", "--target", REFERENCE, "--json", "r.json", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert "dim is ambiguous (0 or 1)" in run.stdout
    assert "slice 1: zero" in run.stdout
    assert "\x1b" not in run.stdout
    layers = json.loads((tmp_path / "r.json").read_text())["layers"]
    assert [(x["dim"], x["hazards"][0]["zero"]) for x in layers] == [(0, [1]), (1, [])]

    save_file({"weight": weights(2, 2)}, tmp_path / "m.safetensors")
    run = weightcheck("checkpoint", "m.safetensors", cwd=tmp_path)
    assert run.returncode == 3
    assert "no weight-normed layer" in run.stdout
    run = weightcheck("checkpoint", "absent.pt", cwd=tmp_path)
    assert run.returncode == 2
    assert "cannot read absent.pt: No such file" in run.stderr


@pytest.mark.parametrize("name", ["broken.weight_v", "plain.weight"])
def test_nan_in_any_tensor_fails_a_strict_run(tmp_path, name):
    tensors = layer() | layer("broken") | {"plain.weight": weights(3)}
    tensors[name][:] = np.nan
    save_file(tensors, tmp_path / "m.safetensors")
    report = examine(tmp_path, [REFERENCE], replace(FLOAT32_ONLY, strict=True))
    assert (report.verdict, report.with_nan) == ("fail", [name])
    assert name in sheets.markdown(report.sheet())
    assert "rounding the weights" in sheets.html(report.sheet())
