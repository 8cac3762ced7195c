"""The instructions that compute.

A value is an array whose first axis runs over programs. That axis and any other may have length 1
where the value does not vary along it, so a broadcast costs nothing.
"""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch

from weightcheck.impls.kernels.interpreter.parsing import Instruction, TensorType

Rule = Callable[..., Any]


def in_full(x: Any, of: TensorType) -> Any:
    return np.broadcast_to(x, (len(x), *of.shape))


def as_unsigned(x: Any) -> Any:
    return x.view(f"u{x.itemsize}")


def as_signed(x: Any) -> Any:
    return -x.view(np.int8) if x.dtype == bool else x


def on_unsigned(f: Rule) -> Rule:
    return lambda a, b: f(as_unsigned(a), as_unsigned(b)).view(a.dtype)


def in_float64(f: Rule) -> Rule:
    return lambda *xs: f(*(x.astype(np.float64) for x in xs)).astype(xs[0].dtype)


def by_torch(f: Rule) -> Rule:
    """For the special functions that NumPy lacks."""
    return lambda x: f(torch.tensor(x)).numpy()


def reciprocal_root(x: Any) -> Any:
    return 1 / np.sqrt(x)


def fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    wider = np.longdouble if c.itemsize == 8 else np.float64
    return (a.astype(wider) * b.astype(wider) + c.astype(wider)).astype(c.dtype)


def high_product(a: Any, b: Any) -> Any:
    wider = object if a.itemsize == 8 else np.uint64
    return (a.astype(wider) * b.astype(wider) >> 8 * a.itemsize).astype(a.dtype)


ELEMENTWISE: dict[str, Rule] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.maxnumf": np.fmax,  # which ignores NaN, as tl.maximum does by default
    "arith.minnumf": np.fmin,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.addi": lambda a, b: a ^ b if a.dtype == bool else a + b,
    "arith.subi": lambda a, b: a ^ b if a.dtype == bool else a - b,
    "arith.muli": np.multiply,
    "arith.divsi": lambda a, b: (a - np.fmod(a, b)) // b,  # towards zero
    "arith.remsi": np.fmod,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.divui": on_unsigned(np.floor_divide),
    "arith.remui": on_unsigned(np.remainder),
    "arith.maxui": on_unsigned(np.maximum),
    "arith.minui": on_unsigned(np.minimum),
    "arith.shrui": on_unsigned(np.right_shift),
    "tt.mulhiui": on_unsigned(high_product),
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    # A scalar may choose between two blocks.
    "arith.select": lambda c, a, b: np.where(c[(..., *[None] * (a.ndim - c.ndim))], a, b),
    "math.absf": np.abs,
    "math.absi": np.abs,
    **{f"math.{name}": getattr(np, name) for name in ("sqrt", "floor", "ceil")},
    # NumPy's own float32 forms of these are some ulps off.
    **{
        f"math.{name}": in_float64(getattr(np, name))
        for name in ("exp", "exp2", "log", "log2", "sin", "cos")
    },
    "math.rsqrt": in_float64(reciprocal_root),
    "math.erf": in_float64(by_torch(torch.erf)),
    "math.fma": fused_multiply_add,
    "tt.precise_sqrt": np.sqrt,
    "tt.precise_divf": np.divide,
}

# By their names in float64. "f" makes the name in float32.
LIBDEVICE: dict[str, Rule] = {
    **{
        name: getattr(np, name)
        for name in (
            *("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow"),
            *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot", "fabs", "copysign"),
            *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "fmax", "fmin", "fmod"),
            *("floor", "ceil", "trunc", "rint", "isnan", "isinf", "signbit"),
        )
    },
    **{name: by_torch(getattr(torch, name)) for name in ("erf", "erfc", "erfinv", "lgamma")},
    "normcdf": by_torch(torch.special.ndtr),
    "normcdfinv": by_torch(torch.special.ndtri),
    "rsqrt": reciprocal_root,
    "powi": np.power,
    "llrint": np.rint,
    "nearbyint": np.rint,
    "round": lambda x: np.trunc(x) + np.trunc(2 * (x - np.trunc(x))),
    "finite": np.isfinite,
    "isfinite": np.isfinite,
    "fdivide": np.divide,
    "ldexp": lambda x, power: np.ldexp(x, power.astype(int)),
    "fma": fused_multiply_add,
}
# Those that name their rounding, such as __nv_fdiv_rn.
TO_NEAREST: dict[str, Rule] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": reciprocal_root,
    "ma": fused_multiply_add,
    "maf": fused_multiply_add,
}


def libdevice_rule(op: Instruction) -> Rule:
    name = op.attribute("symbol").removeprefix("__nv_").removeprefix("fast_")
    if name.endswith("_rn"):
        f = TO_NEAREST.get(name[1:-3])
    else:
        f = LIBDEVICE.get(name) or (LIBDEVICE.get(name[:-1]) if name[-1] in "fd" else None)
    if not f:
        raise NotImplementedError(f"libdevice's {name} cannot be interpreted")
    return lambda *xs: f(*(x.astype(np.float64) for x in xs)).astype(op.types[-1].dtype)


RELATIONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def integer_comparison(op: Instruction) -> Rule:
    holds, reading = RELATIONS[op.kind[-2:]], as_unsigned if op.kind[0] == "u" else as_signed
    return lambda a, b: holds(reading(a), reading(b))


def float_comparison(op: Instruction) -> Rule:
    """An ordered one is false of NaN, and an unordered one is true."""
    if op.kind[1:] not in RELATIONS:
        return lambda a, b: (np.isnan(a) | np.isnan(b)) == (op.kind == "uno")
    holds, of_nan = RELATIONS[op.kind[1:]], op.kind[0] == "u"
    if of_nan == (holds is np.not_equal):
        return holds
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), of_nan, holds(a, b))


def constant_rule(op: Instruction) -> Rule:
    word = op.text.strip().removeprefix("dense<").removesuffix(">")
    of = op.types[0] if op.types else TensorType((), np.dtype(bool), None)
    if word.startswith(("[", '"')):
        raise NotImplementedError("a constant whose elements differ cannot be interpreted")
    if word.startswith("0x"):
        number = np.array(int(word, 16), f"u{of.dtype.itemsize}").view(of.dtype)
    elif of.dtype == bool:
        number = np.array(word == "true")
    else:
        number = np.array(int(word) if of.dtype.kind == "i" else float(word)).astype(of.dtype)
    block = number.reshape([1] * (1 + len(of.shape)))
    return lambda: block


def to_integer(x: Any, dtype: Any) -> Any:
    """NVIDIA's conversion saturates, and makes 0 of NaN."""
    limits = np.iinfo(dtype)
    x = np.nan_to_num(x.astype(np.float64))
    inside = np.clip(x, limits.min, np.nextafter(limits.max + 1.0, 0)).astype(dtype)
    return np.where(x >= limits.max, dtype.type(limits.max), inside)


def to_float(x: Any, dtype: Any, towards_zero: bool = False) -> Any:
    if dtype.itemsize == 1:  # these saturate
        largest = float(ml_dtypes.finfo(dtype).max)
        x = np.clip(x.astype(np.float32), -largest, largest)
    rounded = (x if x.itemsize > 2 else x.astype(np.float32)).astype(dtype)
    if not towards_zero:
        return rounded
    is_beyond = np.abs(rounded.astype(np.float64)) > np.abs(x.astype(np.float64))
    return (as_unsigned(rounded) - is_beyond).view(dtype)


def conversion_rule(op: Instruction) -> Rule:
    dtype = op.types[-1].dtype
    rules: dict[str, Rule] = {
        "arith.extsi": lambda x: as_signed(x).astype(dtype),
        "arith.sitofp": lambda x: as_signed(x).astype(dtype),
        "arith.extui": lambda x: as_unsigned(x).astype(dtype),
        "arith.uitofp": lambda x: as_unsigned(x).astype(dtype),
        "arith.trunci": lambda x: (x & 1 if dtype == np.bool_ else x).astype(dtype),
        "arith.fptosi": lambda x: to_integer(x, dtype),
        "arith.fptoui": lambda x: to_integer(x, np.dtype(f"u{dtype.itemsize}")).view(dtype),
        "arith.extf": lambda x: x.astype(dtype),
        "arith.truncf": lambda x: to_float(x, dtype),
        "tt.fp_to_fp": lambda x: to_float(x, dtype, op.attribute("rounding") == "rtz"),
    }
    return rules.get(op.name, lambda x: x.view(dtype))


def clamp_rule(op: Instruction) -> Rule:
    keeps_nan = op.attribute("propagateNan") == "all"
    larger, smaller = (np.maximum, np.minimum) if keeps_nan else (np.fmax, np.fmin)
    return lambda x, low, high: smaller(larger(x, low), high)


def dot_rule(op: Instruction) -> Rule:
    is_tf32 = op.attribute("inputPrecision") == "tf32"

    def factor(x: Any, of: TensorType) -> Any:
        if is_tf32 and x.dtype == np.float32:  # tensor cores ignore the last 13 bits
            x = (x.view(np.int32) & -(2**13)).view(np.float32)
        return in_full(x.astype(np.int32 if x.dtype.kind == "i" else f"f{max(x.itemsize, 4)}"), of)

    return lambda a, b, c: (factor(a, op.types[0]) @ factor(b, op.types[1]) + c).astype(c.dtype)


def histogram_rule(op: Instruction) -> Rule:
    (bins,) = op.types[-1].shape

    def count(x: Any, mask: Any = True) -> Any:
        rows = in_full(np.where(mask & (x >= 0) & (x < bins), x, bins), op.types[0])
        return np.array([np.bincount(row, minlength=bins)[:bins] for row in rows], np.int32)

    return count


def rearranging_rule(op: Instruction) -> Rule:
    first, last = op.types[0], op.types[-1]
    axis = 1 + int(op.attribute("axis") or 0)

    def both(a: Any, b: Any) -> Any:
        return np.broadcast_arrays(in_full(a, first), in_full(b, first))

    if op.name == "tt.trans":
        order = [0, *(1 + int(k) for k in op.attribute("order").split(","))]
        return lambda x: x.transpose(order)
    rules: dict[str, Rule] = {
        "tt.splat": lambda x: x.reshape(len(x), *[1] * len(last.shape)),
        "tt.unsplat": lambda x: x.reshape(len(x)),
        "tt.broadcast": lambda x: x,
        "tt.expand_dims": lambda x: x.reshape(*x.shape[:axis], 1, *x.shape[axis:]),
        "tt.reshape": lambda x: in_full(x, first).reshape(len(x), *last.shape),
        "tt.cat": lambda a, b: np.concatenate(both(a, b), 1),
        "tt.join": lambda a, b: np.stack(both(a, b), -1),
        "tt.split": lambda x: [x[..., 0], x[..., -1]],
        "tt.gather": lambda x, at: np.take_along_axis(in_full(x, first), in_full(at, last), axis),
    }
    return rules[op.name]


def range_rule(op: Instruction) -> Rule:
    block = np.arange(int(op.attribute("start")), int(op.attribute("end")), dtype=np.int32)[None]
    return lambda: block


def assertion_rule(op: Instruction) -> Rule:
    """The compiler keeps assertions only in its debug mode."""

    def check(condition: Any) -> None:
        if not condition.all():
            raise AssertionError(op.text.partition(", ")[2])

    return check


def idle_rule(op: Instruction) -> Rule:
    return lambda *_: None


CONVERSIONS = (
    *(f"arith.{name}" for name in ("extsi", "extui", "trunci", "extf", "truncf", "bitcast")),
    *(f"arith.{name}" for name in ("sitofp", "uitofp", "fptosi", "fptoui")),
    *(f"tt.{name}" for name in ("fp_to_fp", "bitcast", "ptr_to_int", "int_to_ptr")),
)
REARRANGEMENTS = (
    *(f"tt.{name}" for name in ("splat", "unsplat", "broadcast", "expand_dims", "reshape")),
    *(f"tt.{name}" for name in ("trans", "cat", "join", "split", "gather")),
)
COMPUTING: dict[str, Callable[[Instruction], Rule]] = {
    **dict.fromkeys(ELEMENTWISE, lambda op: ELEMENTWISE[op.name]),
    **dict.fromkeys(CONVERSIONS, conversion_rule),
    **dict.fromkeys(REARRANGEMENTS, rearranging_rule),
    "arith.constant": constant_rule,
    "ub.poison": lambda op: lambda: np.zeros((1, *op.types[0].shape), op.types[0].dtype),
    "arith.cmpi": integer_comparison,
    "arith.cmpf": float_comparison,
    "tt.make_range": range_rule,
    "tt.clampf": clamp_rule,
    "tt.dot": dot_rule,
    "tt.histogram": histogram_rule,
    "tt.extern_elementwise": libdevice_rule,
    "tt.assert": assertion_rule,
    **dict.fromkeys(("ttg.barrier", "gpu.barrier", "llvm.intr.assume", "tt.print"), idle_rule),
}
