"""Lets Triton's interpreter run kernels as they are written for a GPU.

What it cannot run rightly raises NotImplementedError. Standalone scripts quote this.
"""

import dataclasses
import inspect
import sys
import traceback
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner

# In one launch, so that the interpreter's slowness is never taken for a hang.
MAX_PROGRAMS, MAX_OPERATIONS = 512, 2**15

# The interpreter has none of libdevice.
LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sqrt", "cbrt", "exp", "exp2", "log", "log2", "log1p")},
    **{name: getattr(np, name) for name in ("abs", "copysign", "hypot", "sin", "cos", "tanh")},
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sqrt_rn": np.sqrt,
    "div_rn": np.divide,
    "rcp_rn": np.reciprocal,
}
STAND_INS: dict[int, Callable[..., Any]] = {}  # by the id of the function that each replaces
ORIGINALS: list[Any] = []  # which keeps those ids from being reused


def complete_interpreter(device: str) -> None:
    builder, set_grid = interpreter.interpreter_builder, interpreter.InterpreterBuilder.set_grid_dim
    operations = 0

    def set_modest_grid(x: Any, y: Any, z: Any) -> None:
        nonlocal operations
        operations = 0
        if int(x) * int(y) * int(z) > MAX_PROGRAMS:
            raise NotImplementedError(f"a grid of over {MAX_PROGRAMS} programs is not interpreted")
        set_grid(builder, x, y, z)

    def binary_op(*operands: Any) -> Any:
        nonlocal operations
        if (operations := operations + 1) > MAX_OPERATIONS:
            raise NotImplementedError(f"a launch of over {MAX_OPERATIONS} steps is not interpreted")
        result = interpreter.InterpreterBuilder.binary_op(builder, *operands)
        # A comparison would keep its operands' type, and be of no use as a mask once broadcast.
        return dataclasses.replace(result, dtype=tl.int1) if result.data.dtype == bool else result

    builder.set_grid_dim, builder.binary_op = set_modest_grid, binary_op
    # The checks are computed and then ignored, which only takes time.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    if device != "cpu":
        return
    Autotuner._bench = lambda *_, **__: [0.0] * 3  # nothing can be timed, so the first one wins
    torch.set_deterministic_debug_mode("warn")  # under which torch.empty is full of NaN
    setattr(torch.Tensor, "is_cuda", property(is_asked_by_kernel_code))  # noqa: B010
    for module in (libdevice, cuda_libdevice):
        for name, function in [*vars(module).items()]:
            if inspect.isfunction(function) and not name.startswith("_"):
                ORIGINALS.append(function)
                setattr(module, name, STAND_INS.setdefault(id(function), stand_in(name)))


def is_asked_by_kernel_code(tensor: torch.Tensor) -> bool:
    """`is_cuda`, so that a wrapper beside a kernel launches it and takes no CPU path."""
    scope = sys._getframe(1).f_globals
    is_library = scope.get("__name__", "").partition(".")[0] in ("torch", "triton")
    return not is_library and any(value is tl for value in scope.values())


def stand_in(name: str) -> Callable[..., Any]:
    def function(*arguments: Any) -> Any:
        if name not in LIBDEVICE:
            raise NotImplementedError(f"libdevice.{name} cannot be interpreted")
        tensors = [interpreter.interpreter_semantic.to_tensor(x) for x in arguments]
        like, data = tensors[0], [x.handle.data.astype(np.float64) for x in tensors]
        values = LIBDEVICE[name](*data).astype(like.handle.data.dtype)
        is_block = any(x.type.is_block() for x in tensors)
        kind = tl.block_type(like.dtype, list(values.shape)) if is_block else like.dtype
        return tl.tensor(interpreter.TensorHandle(values, like.dtype), kind)

    return function


def run_interpreted(run: Any) -> Callable[..., Any]:
    def launch(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        values = (*arguments, *keywords.values())
        if any(isinstance(x, torch.Tensor) and x.dtype == torch.bfloat16 for x in values):
            raise NotImplementedError("Triton's interpreter computes bfloat16 wrongly")
        scope, hints = kernel.fn.__globals__, kernel.fn.__annotations__
        scope |= {name: STAND_INS[id(x)] for name, x in scope.items() if id(x) in STAND_INS}
        names = [*kernel.arg_names, *[""] * len(arguments)]
        in_order = [
            as_on_gpu(x, hints.get(name)) for name, x in zip(names, arguments, strict=False)
        ]
        named = {name: as_on_gpu(x, hints.get(name)) for name, x in keywords.items()}
        patch_language = interpreter._patch_lang
        interpreter._patch_lang = once_per_module(patch_language)
        try:
            return run(kernel, *in_order, **named)
        except interpreter.InterpreterError as error:
            raise blamed(error, kernel.fn.__name__) from None
        finally:
            interpreter._patch_lang = patch_language

    return launch


def blamed(error: BaseException, kernel: str) -> BaseException:
    """The kernel's own fault if the compiler would refuse it too, and else the interpreter's."""
    while error.__cause__:  # each function of the kernel has wrapped it again
        error = error.__cause__
    file = traceback.extract_tb(error.__traceback__)[-1].filename
    in_front_end = file.startswith(tuple(tl.__path__)) or file.endswith("triton/_utils.py")
    if in_front_end or isinstance(error, AssertionError | NameError | NotImplementedError):
        return error
    return NotImplementedError(f"Triton's interpreter fails on {kernel}: {error!r}")


def as_on_gpu(argument: Any, hint: Any) -> Any:
    """A launch makes a float32 of a Python number. The interpreter would leave it as it is."""
    if not isinstance(argument, float) or "constexpr" in str(hint):
        return argument
    wide = "64" in str(hint)
    data, dtype = np.array([argument], "f8" if wide else "f4"), tl.float64 if wide else tl.float32
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


def once_per_module(patch_language: Any) -> Callable[[Any], Any]:
    """Each call of tl.sum or another jit function patches all of the language again."""
    patched: set[str] = set()

    def patch(function: Any) -> Any:
        if function.__module__ in patched:
            return SimpleNamespace(restore=lambda: None)
        patched.add(function.__module__)
        return patch_language(function)

    return patch
