"""Files as each framework itself saves them."""

import argparse
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from weightcheck import UsageError, compare_checkpoints
from weightcheck.checkpoints.files import Reader

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def contents(path):
    with Reader() as reader:
        return {name: tensor.read() for name, tensor in reader.tensors(path).items()}


def refusal(path):
    with pytest.raises(UsageError) as error:
        contents(path)
    return str(error.value)


def is_said_to_be_cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    return "truncated" in refusal(path)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def network(torch):
    nn = torch.nn
    torch.manual_seed(0)
    layers = nn.ModuleDict(
        {
            "embed": nn.Embedding(9, 4),
            "pos": nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 3)),
            "conv": nn.Conv1d(4, 6, 3, bias=False),
            "bn": nn.BatchNorm1d(6),
            "up": nn.ConvTranspose1d(6, 5, 2),
            "norm": nn.LayerNorm(5),
            "square": nn.Linear(5, 5),
            "head": nn.Linear(5, 2),
        }
    )
    for name, tensor in layers.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.01 if "var" in name else -1, 1)
    return layers.eval()


@pytest.fixture
def original(torch, network, tmp_path):
    torch.save(network.state_dict(), path := tmp_path / "original.pt")
    return path


@pytest.fixture
def state(network):
    """With the weight norm both kept and folded."""
    arrays = {name: x.numpy() for name, x in network.state_dict().items()}
    for half, name in enumerate("gv"):
        arrays[name] = arrays.pop(f"pos.parametrizations.weight.original{half}")
    del arrays["bn.num_batches_tracked"]
    return arrays | {"pos.weight": network["pos"].weight.detach().numpy()}


def passes_and_can_fail(port, original, torch):
    report = compare_checkpoints(port, original, strict=True)
    assert report.ok, report
    wrong = torch.load(original)
    wrong["square.weight"] = wrong["square.weight"].T
    wrong["pos.parametrizations.weight.original0"] = wrong[
        "pos.parametrizations.weight.original0"
    ].flip(0)
    torch.save(wrong, original)
    found = compare_checkpoints(port, original).weights
    causes = [match.cause for match in found if match.status == "differs"]
    return len(causes) == 2 and "g is permuted" in causes[0] and "transposed" in causes[1]


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_torch_files_of_any_protocol_with_ordinary_extras(torch, tmp_path, protocol, zipped):
    base = torch.arange(24.0).reshape(4, 6)
    tensors = {"view": base.T[1:, ::2], "half": base.bfloat16(), "flag": base > 3}
    tensors |= {"parameter": torch.nn.Parameter(base), "scalar": torch.tensor(3), "none": base[:0]}
    extras = [np.float64(0.5), Path("runs/1"), argparse.Namespace(lr=0.1), {1, 2}, torch.float16]
    torch.save(
        {"model": tensors, "extras": extras},
        path := tmp_path / "last.ckpt",
        pickle_protocol=protocol,
        _use_new_zipfile_serialization=zipped,
    )
    found = {name: x.astype(float).tolist() for name, x in contents(path).items()}
    assert found == {f"model.{name}": x.double().tolist() for name, x in tensors.items()}
    assert is_said_to_be_cut(path)


def test_a_torchscript_archive_and_a_whole_module(torch, tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 2), torch.nn.BatchNorm1d(3)).eval()
    model[1].running_var.uniform_()
    torch.save(model.state_dict(), original := tmp_path / "state.pt")
    torch.save(model, tmp_path / "whole.pt")
    torch.jit.script(model).save(tmp_path / "script.pt")
    fused = torch.nn.Sequential(torch.nn.utils.fuse_conv_bn_eval(*model))
    torch.jit.trace(fused, torch.ones(1, 2, 4)).save(tmp_path / "fused.pt")
    for name in ("whole.pt", "script.pt", "fused.pt"):
        report = compare_checkpoints(tmp_path / name, original)
        assert report.ok, report
    model[1].eps = 1e-3
    torch.save(model, other := tmp_path / "other.pt")
    assert "another eps" in str(compare_checkpoints(other, tmp_path / "whole.pt"))


@pytest.mark.parametrize("how", ["trace", "script"])
def test_a_frozen_script(torch, tmp_path, how):
    nn = torch.nn
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv1d(3, 4, 3, bias=False), nn.BatchNorm1d(4), nn.ReLU(), nn.BatchNorm1d(4)),
        *(nn.ConvTranspose1d(4, 2, 3), nn.Linear(5, 5), nn.LayerNorm(5), nn.Linear(5, 5)),
    ).eval()
    for tensor in model.state_dict().values():
        tensor.uniform_(0.1, 1) if tensor.ndim else None
    script = (
        torch.jit.trace(model, torch.ones(1, 3, 5)) if how == "trace" else torch.jit.script(model)
    )
    torch.jit.freeze(script).save(port := tmp_path / "frozen.pt")
    torch.save(model.state_dict(), original := tmp_path / "state.pt")
    report = compare_checkpoints(port, original)
    assert report.ok, report
    model[5], model[7] = model[7], model[5]
    torch.save(model.state_dict(), original)
    assert compare_checkpoints(port, original).verdict == "inconclusive"


def test_float8_is_read(torch, tmp_path):
    from safetensors.torch import save_file as save_torch

    values = torch.linspace(-3, 3, 12).reshape(3, 4)
    tensors = {"a": values.to(torch.float8_e4m3fn), "b": values.to(torch.float8_e5m2)}
    save_torch(tensors, tmp_path / "m.safetensors")
    tensors["b"] = tensors["b"].T.contiguous().T
    torch.save(tensors, tmp_path / "m.pt")
    torch.save(tensors, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    for path in tmp_path.iterdir():
        found = {name: x.astype(float).tolist() for name, x in contents(path).items()}
        assert found == {name: x.double().tolist() for name, x in tensors.items()}


def test_a_class_in_a_pickle_is_neither_imported_nor_called(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "made",)

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (tmp_path / "made",)

    (path := tmp_path / "m.pkl").write_bytes(pickle.dumps({"w": np.ones(2), "x": Touches()}))
    assert [*contents(path)] == ["w"]
    path.write_bytes(pickle.dumps({"x": MakesAFolder()}))
    assert "code is never run" in refusal(path)
    np.savez(tmp_path / "m.npz", x=np.array([Touches()]))
    assert compare_checkpoints(tmp_path / "m.npz", tmp_path / "m.npz").verdict == "inconclusive"
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    arrays = {"a/b": np.asfortranarray(np.eye(2, 3)), "big": np.arange(3, dtype=">f4")}
    save(path := tmp_path / "m.npz", **arrays)
    assert all(np.array_equal(x, arrays[name]) for name, x in contents(path).items())
    assert is_said_to_be_cut(path)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_port_that_paddle_saved(torch, state, original, tmp_path, dtype):
    paddle = pytest.importorskip("paddle")
    nn = paddle.nn
    layers = nn.LayerDict(
        {
            "embed": nn.Embedding(9, 4),
            "pos": nn.utils.weight_norm(nn.Conv1D(4, 4, 3)),
            "conv": nn.Conv1D(4, 6, 3, bias_attr=False),
            "bn": nn.BatchNorm1D(6),
            "up": nn.Conv1DTranspose(6, 5, 2),
            "norm": nn.LayerNorm(5),
            "square": nn.Linear(5, 5),
            "head": nn.Linear(5, 2),
        }
    )
    state |= {f"{name}.weight": state[f"{name}.weight"].T for name in ("square", "head")}
    state |= {"pos.weight_g": state["g"].reshape(-1), "pos.weight_v": state["v"]}
    state |= {"bn._mean": state["bn.running_mean"], "bn._variance": state["bn.running_var"]}
    assert not layers.set_state_dict({name: state[name] for name in layers.state_dict()})[0]
    port = tmp_path / "m.pdparams"
    paddle.save({name: x.astype(dtype) for name, x in layers.state_dict().items()}, str(port))
    assert passes_and_can_fail(port, original, torch)
    assert is_said_to_be_cut(port)


@pytest.mark.slow
def test_a_port_that_flax_saved(torch, network, state, original, tmp_path):
    nn, jax = pytest.importorskip("flax.linen"), pytest.importorskip("jax")
    from flax import serialization

    class Port(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.WeightNorm(nn.Conv(4, (3,), padding="VALID"))(nn.Embed(9, 4)(x))
            x = nn.Conv(6, (3,), padding="VALID", use_bias=False)(x)
            x = nn.ConvTranspose(5, (2,), padding="VALID")(nn.BatchNorm(True)(x))
            x = nn.Dense(5)(nn.LayerNorm(1e-5)(x))
            return nn.Dense(2)(x)

    def layer(name, kernel, leaf="kernel"):
        return {leaf: kernel} | {"bias": state[f"{name}.bias"]}

    statistics = {"mean": state["bn.running_mean"], "var": state["bn.running_var"]}
    parameters = {
        "Embed_0": {"embedding": state["embed.weight"]},
        "Conv_0": layer("pos", state["v"].T),
        "WeightNorm_0": {"Conv_0/kernel/scale": state["g"].reshape(-1)},
        "Conv_1": {"kernel": state["conv.weight"].T},
        "BatchNorm_0": layer("bn", state["bn.weight"], "scale"),
        "ConvTranspose_0": layer("up", state["up.weight"].transpose(2, 0, 1)[::-1]),
        "LayerNorm_0": layer("norm", state["norm.weight"], "scale"),
        "Dense_0": layer("square", state["square.weight"].T),
        "Dense_1": layer("head", state["head.weight"].T),
    }
    variables = {"params": parameters, "batch_stats": {"BatchNorm_0": statistics}}
    variables = jax.tree.map(jax.numpy.asarray, variables)

    # It is a right port: the two models compute the same.
    x = network["embed"](torch.arange(9)[None]).mT
    for name, each in list(network.items())[1:]:
        x = each(x.mT if name == "norm" else x)
    np.testing.assert_allclose(Port().apply(variables, np.arange(9)[None]), x.detach(), atol=1e-4)

    (pickled := tmp_path / "m.pkl").write_bytes(pickle.dumps(variables))
    assert compare_checkpoints(pickled, original).ok
    (port := tmp_path / "m.msgpack").write_bytes(serialization.to_bytes(variables))
    assert passes_and_can_fail(port, original, torch)
    assert is_said_to_be_cut(port)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.safetensors", "m.npz"])
def test_a_port_that_mlx_saved(torch, state, original, tmp_path, name):
    mx, nn = pytest.importorskip("mlx.core"), pytest.importorskip("mlx.nn")
    port = nn.Module()
    port.embed, port.pos = nn.Embedding(9, 4), nn.Conv1d(4, 4, 3)
    port.conv, port.bn = nn.Conv1d(4, 6, 3, bias=False), nn.BatchNorm(6)
    port.up, port.norm = nn.ConvTranspose1d(6, 5, 2), nn.LayerNorm(5)
    port.square, port.head = nn.Linear(5, 5), nn.Linear(5, 2)
    state |= {key: state[key].swapaxes(1, 2) for key in ("pos.weight", "conv.weight")}
    state["up.weight"] = state["up.weight"].transpose(1, 2, 0)
    port.load_weights([(key, mx.array(x.copy())) for key, x in state.items() if "." in key])
    port.set_dtype(mx.bfloat16)
    port.save_weights(str(tmp_path / name))
    assert passes_and_can_fail(tmp_path / name, original, torch)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.weights.h5", "m.keras", "m.h5"])
def test_a_port_that_keras_saved(torch, state, original, tmp_path, name, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")  # it stays for all tests of this process
    keras = pytest.importorskip("keras")
    layers = keras.layers
    norm = [f"bn.{role}" for role in ("weight", "bias", "running_mean", "running_var")]
    parts = [
        (layers.Embedding(9, 4), ["embed.weight"]),
        (layers.Conv1D(4, 3), ["pos.weight", "pos.bias"]),
        (layers.Conv1D(6, 3, use_bias=False), ["conv.weight"]),
        (layers.BatchNormalization(epsilon=1e-5), norm),
        (layers.Conv1DTranspose(5, 2), ["up.weight", "up.bias"]),
        (layers.LayerNormalization(epsilon=1e-5), ["norm.weight", "norm.bias"]),
        (layers.Dense(5), ["square.weight", "square.bias"]),
        (layers.Dense(2), ["head.weight", "head.bias"]),
    ]
    model = keras.Sequential([keras.Input((9,), dtype="int32"), *(layer for layer, _ in parts)])
    for layer, keys in parts:
        layer.set_weights([state[key] if "embed" in key else state[key].T for key in keys])
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    (model.save_weights if "weights" in name else model.save)(port := tmp_path / name)
    assert ("see that the port sets it" in str(compare_checkpoints(port, original))) == (
        "weights" in name
    )
    if "weights" not in name:  # its config has the eps
        assert "another eps" in str(compare_checkpoints(port, original, eps=1e-3))
        layers_with_eps = (layer for layer in model.layers if hasattr(layer, "epsilon"))
        for layer in layers_with_eps:
            layer.epsilon = 1e-3
        model.save(other := tmp_path / f"default{name}")
        assert compare_checkpoints(other, original).counts["ambiguous"] == 2
        assert compare_checkpoints(other, port).counts["differs"] == 2
    assert passes_and_can_fail(port, original, torch)
    assert is_said_to_be_cut(port)


@pytest.mark.parametrize(
    "names",
    [
        ["last.ckpt", "hparams.yaml"],
        ["pytorch_model.bin", "training_args.bin", "optimizer.pt", "scheduler.pt", "rng_state.pth"],
        ["model.safetensors", "._model.safetensors", "pytorch_model.bin", ".cache/x.safetensors"],
        ["checkpoints/last.ckpt", "events.out"],
        ["model.pdparams", "model.pdopt"],
    ],
)
def test_a_folder_with_clutter(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"\0\5\26\7 clutter")
    save_file({"w": np.ones(1)}, tmp_path / names[0])
    assert [*contents(tmp_path)] == ["w"]


def test_a_folder_with_several_models_names_them(tmp_path):
    assert "holds no checkpoint" in refusal(tmp_path)
    for name in ("best.pt", "last.pt"):
        (tmp_path / name).touch()
    assert "name one of best.pt, last.pt" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "start", "kind"),
    [
        ("m.gguf", b"GGUF\3", "a GGUF file"),
        ("m.onnx", b"\x08\x07\x12", "an ONNX model"),
        ("m.tar.gz", b"\x1f\x8b\x08", "a gzip archive"),
        ("notes.txt", b"weights", "neither a safetensors file"),
    ],
)
def test_another_kind_of_file_is_not_called_damaged(tmp_path, name, start, kind):
    (tmp_path / name).write_bytes(start + b"x" * 99)
    assert kind in (words := refusal(tmp_path / name))
    assert "damaged" not in words
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.write(tmp_path / name, name)
    assert f"a zip archive of other files, such as {name}" in refusal(tmp_path / "other.zip")
