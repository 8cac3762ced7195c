"""The torch adapter."""

import re
from ast import literal_eval
from contextlib import nullcontext, suppress
from copy import deepcopy
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

ARRAY = torch.Tensor
KIT = SimpleNamespace(
    array=ARRAY,
    frozen=torch.detach,
    join=torch.cat,
    cast=lambda x, dtype: x.to(getattr(torch, dtype)),
    beside=lambda x, values, dtype: x.new_tensor(values, dtype=getattr(torch, dtype)),
    module=lambda *arguments: as_a_function(*arguments),  # it is defined below
)


def as_a_function(target: Any, init: Any, training: bool, paths: Any, buffers: Any) -> Any:
    """A module or its class. The last arguments take the place of its arrays at these paths."""
    if not isinstance(target, type | torch.nn.Module):
        return target

    def function(*arguments: Any) -> Any:
        count = len(arguments) - len(paths)
        x = next(x for x in arguments if isinstance(x, ARRAY) and x.is_floating_point())
        module = built(target, repr(init), training, x.device, x.dtype)
        own, kept = dict(module.named_parameters()), dict(module.named_buffers())
        if odd := sorted(own.keys() ^ {*paths}.difference(buffers)):
            raise NotImplementedError(
                f"it and the reference do not both have the parameter {odd[0]}"
            )
        # A module may write to its buffers, so it gets copies.
        pairs = zip(paths, arguments[count:], strict=True)
        state = {k: x if k in own else x.clone() for k, x in pairs if k in own | kept}
        return torch.func.functional_call(module, state, arguments[:count])

    return function


@cache
def built(target: Any, init: str, training: bool, device: Any, dtype: Any) -> Any:
    module = (
        target(*literal_eval(init)).train(training)
        if isinstance(target, type)
        else deepcopy(target)
    )
    return module.to(device, dtype)


def prepare(device: str) -> str:
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise LookupError(f"torch {torch.__version__} sees {torch.cuda.device_count()} GPUs")
    x = torch.ones(1, device=select_device(device))
    reverse(torch.neg, [x], x, [])  # autograd's first use is slow, and is not the target's time
    if device != "cpu":
        start_libraries(device)
    return str(x.device)


def select_device(device: str) -> str:
    """Kernels are launched on the current GPU, wherever their arguments lie."""
    if device != "cpu":
        torch.cuda.set_device(torch.device(device).index or 0)
    return device


def start_libraries(device: str) -> None:
    """cuDNN, cuBLAS and cuSOLVER load at their first use, which is not the target's time."""
    x = torch.ones(2, 2, 2, 2, device=device)
    with suppress(RuntimeError):  # a target that needs a broken one will say so
        reverse(torch.conv2d, [x, x], x[..., :1, :1], [])
        torch.linalg.qr(x[0, 0] @ x[0, 0])


def gpu_facts(device: str) -> tuple[str, int, dict[str, bool]]:
    backends: Any = torch.backends
    settings = {"matmul": backends.cuda.matmul, "convolution": backends.cudnn.conv}
    tf32 = {step: setting.fp32_precision == "tf32" for step, setting in settings.items()}
    gpu = torch.cuda.get_device_properties(device)
    return gpu.name, torch.cuda.mem_get_info(device)[0], tf32 if gpu.major >= 8 else {}


def precision(dtype: str) -> Any:
    return nullcontext()


def put(values: Any, device: str) -> Any:
    if 1 in values.shape or not values.flags.c_contiguous:  # torch would keep their odd strides
        values = values.copy()
    bits = torch.tensor(values.view(f"i{values.itemsize}"), device=device)
    return bits.view(getattr(torch, values.dtype.name))


def view(memory: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
    return memory.as_strided(shape, strides, offset)


def window(memory: Any, start: int, size: int) -> Any:
    return torch.from_dlpack(memory[start : start + size])  # type: ignore[attr-defined]


def copy(array: Any) -> Any:
    return array.clone()


def read(array: Any) -> Any:
    if not array.is_cpu:  # the target may have used another stream
        torch.cuda.synchronize(array.device)
    return np.array(share(array.detach().cpu().resolve_neg()))


def share(array: Any) -> Any:
    if array.dtype == torch.bfloat16:
        from ml_dtypes import bfloat16  # slow to import

        return array.view(torch.int16).numpy().view(bfloat16)
    return array.numpy()


def describe(array: Any) -> tuple[str, str]:
    return str(array.dtype).removeprefix("torch."), str(array.device)


def lacks_kernel(error: Exception) -> bool:
    signs = r"not implemented for '|derivative for .* is not implemented|@once_differentiable"
    signs += r"|not currently support double backward|non-empty donated buffers"  # torch.compile
    if isinstance(error, RuntimeError) and re.search(signs, str(error)):
        return True
    needs_gpu = r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|0 active drivers"
    needs_gpu += r"|Expected a cuda device"
    out_of_graphs = type(error).__name__ == "FailOnRecompileLimitHit"
    return out_of_graphs or bool(re.search(needs_gpu, str(error)) and not torch.cuda.device_count())


def value(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    return [f(*inputs)]


def listed(arrays: Any) -> Any:
    return arrays if isinstance(arrays, list) else [arrays]


def gradients(y: Any, leaves: Any, cotangent: Any, **options: bool) -> Any:
    pairs = zip(listed(y), listed(cotangent), strict=True)
    if not (live := [pair for pair in pairs if pair[0].requires_grad]):  # cut off from its inputs
        return list(map(torch.zeros_like, leaves))
    outputs, weights = zip(*live, strict=True)
    return torch.autograd.grad(outputs, leaves, weights, materialize_grads=True, **options)


def reverse(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = f(*leaves)
    return [y, *gradients(y, leaves, cotangent)]


def reverse_with_graph(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = f(*leaves)
    return [y, *gradients(y, leaves, cotangent, create_graph=True)]


def interleaved(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    """As in a model: some inputs frozen, another call before the backward pass, and that twice."""
    found = []
    for k in range(len(inputs)):
        leaves = [other.detach().requires_grad_(j == k) for j, other in enumerate(inputs)]
        y = f(*leaves)
        f(*(other / -2 for other in leaves))
        for _ in range(2):  # a backward pass may overwrite its cotangent, so each gets a copy
            fresh = list(map(copy, listed(cotangent)))
            (gradient,) = gradients(y, [leaves[k]], fresh, retain_graph=True)
        found.append(gradient)
    return [y, *found]


def second(f: Any, inputs: Any, cotangent: Any, tangents: Any) -> Any:
    leaves = [x.detach().requires_grad_() for x in (*inputs, *listed(cotangent))]
    x, weights = leaves[: len(inputs)], leaves[len(inputs) :]
    first = gradients(y := f(*x), x, list(map(copy, weights)), create_graph=True)
    live = [k for k, gradient in enumerate(first) if gradient.requires_grad]
    # Unlike grad(), backward() reaches the error that once_differentiable plants.
    torch.autograd.backward([first[k] for k in live], [tangents[k] for k in live])
    return [y, *(torch.zeros_like(x) if x.grad is None else x.grad for x in leaves)]


def initializer(f: Any, seed: int, recording: bool) -> Any:
    torch.manual_seed(seed)

    def initialize(tensor: Any) -> Any:
        with torch.set_grad_enabled(recording):
            f(tensor)
        return tensor

    return initialize


def set_trainable(array: Any, trainable: bool) -> None:
    array.requires_grad_(trainable)


def is_trainable(array: Any) -> bool:
    return bool(array.requires_grad and array.is_leaf)
