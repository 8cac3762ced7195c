"""Ports of facebook/wav2vec2-base-960h that Paddle, flax and MLX save, right and wrong.

Takes the model's safetensors file. Each right port's time is set beside that of loading both files
with their own libraries, and its extra memory beside the largest tensor.
"""

import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import jax.numpy as jnp
import mlx.core as mx
import numpy as np
import paddle
from flax import serialization, traverse_util
from safetensors.numpy import load_file, save_file

from weightcheck import compare_checkpoints

CONV = "wav2vec2.encoder.pos_conv_embed.conv."
QUERY = "wav2vec2.encoder.layers.3.attention.q_proj.weight"
STEM = "wav2vec2.feature_extractor.conv_layers.1.conv.weight"


def fold(tensors, axes=(0, 1), eps=0.0):
    tensors = dict(tensors)
    v, g = tensors.pop(CONV + "weight_v"), tensors.pop(CONV + "weight_g")
    norm = np.sqrt(np.square(v, dtype=float).sum(axes, keepdims=True)).astype(v.dtype)
    return tensors | {CONV + "weight": g * v / (norm + np.float32(eps))}


def in_paddle(tensors, path):
    """Linear layers are (in, out), and g is flat."""
    state = {k: x.T if x.ndim == 2 else x for k, x in tensors.items()}
    state |= {k: x.reshape(-1) for k, x in tensors.items() if k.endswith("_g")}
    paddle.save({k: paddle.to_tensor(x.copy()) for k, x in state.items()}, str(path))


def in_flax(tensors, path):
    """Kernels are (k, in, out), and the weight norm is folded."""
    flat = {}
    for name, x in (fold(tensors) if CONV + "weight_v" in tensors else tensors).items():
        *layer, leaf = name.split(".")
        leaf = leaf if leaf != "weight" else "kernel" if x.ndim > 1 else "scale"
        flat["params", *layer, leaf] = jnp.asarray(x.T)
    path.write_bytes(serialization.to_bytes(traverse_util.unflatten_dict(flat)))


def in_mlx(tensors, path):
    """Kernels are (out, k, in), and all is in bfloat16."""
    moved = {k: x.swapaxes(1, 2) if x.ndim == 3 else x for k, x in tensors.items()}
    arrays = {k: mx.array(x.copy()).astype(mx.bfloat16) for k, x in moved.items()}
    mx.save_safetensors(str(path), arrays, {"format": "mlx"})


PORTS = {
    "copy.safetensors": (save_file, load_file),
    "paddle.pdparams": (in_paddle, lambda path: paddle.load(str(path))),
    "flax.msgpack": (in_flax, lambda path: serialization.msgpack_restore(path.read_bytes())),
    "mlx.safetensors": (in_mlx, lambda path: mx.eval(mx.load(str(path)))),
}
FAULTS = {
    "g reversed": lambda t: t | {CONV + "weight_g": t[CONV + "weight_g"][..., ::-1]},
    "the norm along dim 0": lambda t: fold(t, (1, 2)),
    "a square kernel transposed": lambda t: t | {QUERY: t[QUERY].T},
    "a kernel flipped": lambda t: t | {STEM: t[STEM][..., ::-1]},
    "an eps of 0.1": lambda t: fold(t, eps=0.1),
    "g left at 1": lambda t: t | {CONV + "weight_g": np.ones_like(t[CONV + "weight_g"])},
}


def seconds(task, port, original):
    """Of the first call in this process, and of the best of three. Later ones may reuse memory."""

    def once():
        start = time.perf_counter()
        if task == "load":
            both = PORTS[port.name][1](port), load_file(original)
            return time.perf_counter() - start, both
        compare_checkpoints(port, original)
        return time.perf_counter() - start, None

    times = [once()[0] for _ in range(3)]
    return np.array([times[0], min(times)])


def in_a_new_process(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(seconds, *arguments).result()


def main(original, folder):
    tensors = load_file(original)
    largest = max(x.nbytes for x in tensors.values())
    for name, (save, _) in PORTS.items():
        save(tensors, port := folder / name)
        tracemalloc.start()
        report = compare_checkpoints(port, original)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        loading, comparing = (in_a_new_process(x, port, original) for x in ("load", "compare"))
        first, best = comparing / loading
        print(
            f"{name}: {report.verdict} in {comparing[0]:.2f} s; {first:.1f} times loading both, "
            f"and {best:.1f} when repeated; {peak / largest:.1f} times the largest tensor"
        )
        for fault, spoil in FAULTS.items() if save is not save_file else ():
            save(spoil(tensors), port)
            report = compare_checkpoints(port, original)
            found = [
                m.cause or m.detail or m.status for m in report.weights if m.status != "agrees"
            ]
            print(f"  {fault}: {report.verdict}; {'; '.join(found)}")
        port.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
