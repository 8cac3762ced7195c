"""The JAX adapter. Every mode but `eager` runs under jit; initializers do not."""

import os
import re
from contextlib import nullcontext, suppress
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any, cast

import jax
import numpy as np

ARRAY = jax.Array
KIT = SimpleNamespace(
    array=ARRAY,
    frozen=jax.lax.stop_gradient,
    join=jax.numpy.concatenate,
    cast=jax.numpy.astype,
    beside=lambda x, values, dtype: jax.numpy.array(np.array(values, dtype)),
)
# What `together` is compiled for: a function and the types of its inputs → the cotangent's type.
DIFFERENTIATED: dict[Any, Any] = {}
FULL_PRECISION = ("highest", "float32", "F32_F32_F32", "BF16_BF16_F32_X9", "F64_F64_F64")


def find_device(device: str) -> Any:
    platform, _, index = device.partition(":")
    return jax.devices(platform)[int(index or 0)]


def prepare(device: str) -> str:
    jax.clear_caches()  # type: ignore[no-untyped-call]
    DIFFERENTIATED.clear()
    # Source locations change no result, and slow each compilation.
    config: Any = jax.config
    config.update("jax_traceback_in_locations_limit", 0)
    config.update("jax_include_full_tracebacks_in_locations", False)
    try:
        x = put(np.ones(1, np.float32), device)
    except (RuntimeError, IndexError) as error:
        raise LookupError(f"JAX {jax.__version__} does not see it") from error
    value(jax.numpy.negative, [x], None, [])  # the compiler's start is not the target's time
    return describe(x)[1]


def keep_compilations(folder: str) -> None:
    """For later runs. JAX files each under its whole program, so a changed target compiles anew."""
    from jax.experimental.compilation_cache import compilation_cache

    config: Any = jax.config
    if config.jax_enable_compilation_cache and not config.jax_compilation_cache_dir:
        with suppress(OSError):  # an audit does without
            os.makedirs(folder, 0o700, exist_ok=True)
            config.update("jax_compilation_cache_dir", folder)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        config.update("jax_persistent_cache_min_compile_time_secs", 0)  # ours are many and short
    compilation_cache.reset_cache()


def gpu_facts(device: str) -> tuple[str, int, dict[str, bool]]:
    gpu, asked = find_device(device), cast(Any, jax.config).jax_default_matmul_precision
    tf32 = dict.fromkeys(("matmul", "convolution"), asked not in FULL_PRECISION)
    memory = (gpu.memory_stats() or {}).get("bytes_limit", 0)
    return gpu.device_kind, memory, tf32 if float(gpu.compute_capability) >= 8 else {}


def precision(dtype: str) -> Any:
    # JAX narrows float64 unless told otherwise. Other dtypes run as the target's users run them.
    return jax.enable_x64(True) if dtype == "float64" else nullcontext()


def put(values: Any, device: str) -> Any:
    return jax.device_put(values.copy(), find_device(device))


def read(array: Any) -> Any:
    return np.array(array)


def describe(array: Any) -> tuple[str, str]:
    device = next(iter(array.devices()))
    return array.dtype.name, "cpu" if device.platform == "cpu" else f"cuda:{device.id}"


def lacks_kernel(error: Exception) -> bool:
    signs = r"forward-mode autodiff \(jvp\) to a custom_vjp|do(es)? not support JVP|UNIMPLEMENTED"
    return bool(re.search(signs, str(error)))


def eager(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    return [f(*inputs)]


@partial(jax.jit, static_argnums=0)
def alone(f: Any, inputs: Any) -> Any:
    return [f(*inputs)]


@partial(jax.jit, static_argnums=0)
def together(f: Any, inputs: Any, cotangent: Any) -> Any:
    """The plain call and reverse mode, which compile as quickly as the second alone."""
    y, pull_back = jax.vjp(f, *inputs)
    return [f(*inputs)], [y, *pull_back(cotangent)]


def value(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    if like := DIFFERENTIATED.get((f, *map(jax.typeof, inputs))):
        zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like)
        return together(f, inputs, jax.device_put(zeros, inputs[0].device))[0]
    return alone(f, inputs)


def reverse(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    results = jax.block_until_ready(together(f, inputs, cotangent)[1])  # type: ignore[no-untyped-call]
    DIFFERENTIATED[f, *map(jax.typeof, inputs)] = jax.tree.map(jax.typeof, cotangent)
    return results


@partial(jax.jit, static_argnums=0)
def forward(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    return list(jax.jvp(f, inputs, tangents))


@partial(jax.jit, static_argnums=0)
def second(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    def first(*arrays: Any) -> Any:
        y, pull_back = jax.vjp(f, *arrays[:-1])
        return list(pull_back(arrays[-1])), y

    _, pull_back, y = jax.vjp(first, *inputs, cotangent, has_aux=True)
    return [y, *pull_back(tangents)]


def initializer(f: Any, seed: int, recording: bool) -> Any:
    seeds = count(seed)

    def initialize(blank: Any) -> Any:
        with jax.default_device(blank.device):
            return f(jax.random.key(next(seeds)), blank.shape, blank.dtype)

    return initialize
