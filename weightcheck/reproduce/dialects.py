"""How a person writes arrays, derivatives and seeds in each framework."""

from collections.abc import Mapping
from dataclasses import dataclass

from weightcheck.impls.interface import Mode

# What a script imports if it uses one of these names.
IMPORTS = {
    **{name: f"import {name}" for name in ("os", "sys", "math", "tempfile", "ml_dtypes", "numpy")},
    **{name: f"import {name}" for name in ("torch", "jax", "paddle")},
    "np": "import numpy as np",
    "jnp": "import jax.numpy as jnp",
    "nnx": "from flax import nnx",
    "mx": "import mlx.core as mx",
}


@dataclass(frozen=True)
class Dialect:
    """Templates. Those of `modes` leave the result in y, and any `derivatives` in a list."""

    array: str
    full: str
    dtype: str
    cast: str
    modes: Mapping[Mode, str]
    seeding: str  # before the draws
    draw: str  # of number i, as a NumPy array
    view: str = ""
    leaf: str = "{}"  # an array whose gradient is recorded
    copy: str = ""
    linear: str = ""  # a layer with this weight
    indices: str = "int64"  # their dtype
    has_numpy_dtypes: bool = False
    lists_results: bool = False  # in reverse mode, even a single one
    omits_zeros: bool = False  # the gradient for an input that was not used is None
    float64: str | None = ""  # what has to be done first; None if it reads a list as float32

    def dtype_of(self, name: str) -> str:
        is_foreign = name == "bfloat16" and self.dtype.startswith("np.")
        return "ml_dtypes.bfloat16" if is_foreign else self.dtype.format(name)


_PLAIN = "y = {call}"
_LAMBDA = "f = lambda {inputs}: {call}\n"
_AS_IN_A_MODEL = """derivatives = []
for turn in range({count}):  # only one input is trained
    inputs = [x.detach().requires_grad_(i == turn) for i, x in enumerate([{inputs}])]
    y = f(*inputs)
    f(*(x / -2 for x in inputs))  # another call comes before the backward pass
    for _ in range(2):
        first = torch.autograd.grad(y, inputs[turn], {cotangent}.clone(), retain_graph=True, \
materialize_grads=True)
    derivatives += first"""

DIALECTS = {
    "numpy": Dialect(
        array="np.array({values}, {dtype})",
        full="np.full({shape}, {value}, {dtype})",
        dtype="np.{}",
        cast="{x}.astype({dtype})",
        modes={"value": _PLAIN},
        seeding="rng = np.random.default_rng({seed})",
        draw="{initialize}",
        view="np.ndarray({shape}, {dtype}, {memory}, {byte_offset}, {byte_strides})",
        has_numpy_dtypes=True,
    ),
    "torch": Dialect(
        array="torch.tensor({values}, dtype={dtype}{device})",
        full="torch.full({shape}, {value}, dtype={dtype}{device})",
        dtype="torch.{}",
        cast="{x}.to({dtype})",
        modes={
            "value": _PLAIN,
            "reverse": f"{_PLAIN}\nderivatives = torch.autograd.grad("
            "y, [{inputs}], {cotangent}, materialize_grads=True)",
            "reverse_with_graph": f"{_PLAIN}\nderivatives = torch.autograd.grad("
            "y, [{inputs}], {cotangent}, create_graph=True, materialize_grads=True)",
            "interleaved": _LAMBDA + _AS_IN_A_MODEL,
            "second": f"{_PLAIN}\n"
            "first = torch.autograd.grad(y, [{inputs}], {cotangent}, create_graph=True)\n"
            "derivatives = torch.autograd.grad("
            "first, [{inputs}, {cotangents}], [{tangents}], materialize_grads=True)",
        },
        seeding="torch.manual_seed({seed})",
        draw="tensor.double().numpy(force=True)",
        view="{memory}.as_strided({shape}, {strides}, {offset})",
        linear="{layer} = torch.nn.Linear({inputs}, {outputs}, bias=False)\n"
        "{layer}.weight.data = {weight}",
        leaf="{}.requires_grad_()",
        copy="{}.clone()",
    ),
    "paddle": Dialect(
        array="paddle.to_tensor({values}, {dtype})",
        full="paddle.full({shape}, {value}, {dtype})",
        dtype="paddle.{}",
        cast="{x}.astype({dtype})",
        modes={
            "value": _PLAIN,
            "reverse": f"{_PLAIN}\nderivatives = paddle.grad("
            "y, [{inputs}], {cotangent}, allow_unused=True)",
        },
        omits_zeros=True,
        seeding="paddle.seed({seed})",
        draw="tensor.astype('float64').numpy()",
        view="paddle.as_strided({memory}, {shape}, {strides}, {byte_offset})",
        linear="{layer} = paddle.nn.Linear({inputs}, {outputs}, bias_attr=False)"
        ".to(dtype={dtype})\n{layer}.weight.set_value({weight})",
        leaf="{}.requires_grad_()",
        copy="{}.clone()",
    ),
    "jax": Dialect(
        array="jnp.array({values}, {dtype})",
        full="jnp.full({shape}, {value}, {dtype})",
        dtype="jnp.{}",
        cast="{x}.astype({dtype})",
        modes={
            "eager": _PLAIN,
            "value": _LAMBDA + "y = jax.jit(f)({inputs})",
            "reverse": _LAMBDA + "both_passes = lambda c, y, backward: (y, backward(c))\n"
            "y, derivatives = jax.jit(lambda c, *inputs: both_passes(c, *jax.vjp(f, *inputs)))"
            "({cotangent}, {inputs})",
            "forward": _LAMBDA
            + "y, *derivatives = jax.jit(jax.jvp, static_argnums=0)(f, [{inputs}], [{tangents}])",
        },
        seeding="",
        draw="{initialize}",
        has_numpy_dtypes=True,
        indices="int32",
        float64="jax.config.update('jax_enable_x64', True)",
    ),
    "mlx": Dialect(
        array="mx.array({values}, {dtype})",
        full="mx.full({shape}, {value}, {dtype})",
        dtype="mx.{}",
        cast="{x}.astype({dtype})",
        modes={
            "value": _PLAIN,
            "reverse": _LAMBDA + "y, derivatives = mx.vjp(f, [{inputs}], [{cotangents}])",
        },
        seeding="mx.random.seed({seed})",
        draw="{initialize}.astype(mx.float32)",
        view="mx.as_strided({memory}, {shape}, {strides}, {offset})",
        lists_results=True,
        float64=None,
    ),
}
