"""Watches every launch of a Triton kernel, on a GPU or in the interpreter.

On a GPU the kernel gets copies of its tensors between guard bands of poison. That covers the
outputs and the temporaries too, which the caller allocates. Standalone scripts quote this.
"""

import re
from functools import cache, wraps
from typing import Any

import torch
from triton import knobs
from triton.runtime.jit import JITFunction

from weightcheck.impls.guard_bands import WIDE_BAND, check_guard_bands, poison
from weightcheck.impls.kernels.interpreter.compiling import LAUNCHES
from weightcheck.impls.kernels.interpreter.device import disguise_tensors, stand_in_for_a_gpu
from weightcheck.impls.kernels.triton_tuning import TUNING, forget_winners, take_over_tuning

__all__ = ["LAUNCHES", "TUNING", "prepare_triton", "watch_launches"]

MOST_COPIED = 2**28  # bytes of a storage, since a GPU may have no room for copies of a larger one


@cache
def prepare_triton(device: str) -> None:
    """Before any kernel is defined."""
    vars(knobs.runtime)["interpret"] = False  # Triton's own interpreter, whatever the target asks
    take_over_tuning()
    if device == "cpu":
        stand_in_for_a_gpu()


@cache
def watch_launches(device: str) -> None:
    run = JITFunction.run

    @wraps(run)
    def watched(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        forget_winners()
        if keywords["warmup"]:
            return run(kernel, *arguments, **keywords)
        LAUNCHES["interpreted" if device == "cpu" else "gpu"] += 1  # also if it does not compile
        if device == "cpu":
            compiled = run(kernel, *arguments, **keywords)
        else:
            compiled = between_guard_bands(run, kernel, arguments, keywords)
        if compiled and multiplies_in_tf32(compiled):
            LAUNCHES["tf32"] += 1
        return compiled

    JITFunction.run = watched
    if device == "cpu":
        disguise_tensors()


@cache
def multiplies_in_tf32(compiled: Any) -> bool:
    return bool(re.search(r"tt\.dot .* = tf32\b.* : tensor<\w+xf32> \*", compiled.asm["ttir"]))


def between_guard_bands(run: Any, kernel: Any, arguments: Any, keywords: Any) -> Any:
    named = dict(zip(kernel.arg_names, arguments, strict=False)) | keywords
    if len(arguments) > len(kernel.arg_names) or any(map(hides_memory, named.values())):
        return run(kernel, *arguments, **keywords)
    copies: dict[int, Copy] = {}  # arguments that share memory share its copy
    for name, x in named.items():
        if (
            isinstance(x, torch.Tensor)
            and x.numel()
            and x.untyped_storage().nbytes() <= MOST_COPIED
        ):
            if (key := x.untyped_storage().data_ptr()) not in copies:
                copies[key] = Copy(x, f"{name} in {kernel.fn.__name__}")
            named[name] = copies[key].view_like(x)
    in_order = [named.pop(name) for name in kernel.arg_names[: len(arguments)]]
    result = run(kernel, *in_order, **named)
    for each in copies.values():
        each.write_back()
    return result


def hides_memory(argument: Any) -> bool:
    """A descriptor or a tuple of tensors would go on pointing at the originals."""
    if isinstance(argument, tuple):
        return any(isinstance(x, torch.Tensor) or hides_memory(x) for x in argument)
    return isinstance(getattr(argument, "base", None), torch.Tensor)


class Copy:
    """All of a tensor's storage as bytes, with a guard band on either side."""

    def __init__(self, tensor: torch.Tensor, name: str) -> None:
        self.name, self.band = name, band_for(tensor.dtype, tensor.device)
        self.original = self.band.new_empty(0).set_(tensor.untyped_storage())
        self.memory = torch.cat([self.band, self.original, self.band])
        self.untouched = self.original.clone()

    def view_like(self, x: torch.Tensor) -> torch.Tensor:
        offset = len(self.band) // x.itemsize + int(x.storage_offset())
        return x.new_empty(0).set_(self.memory.untyped_storage(), offset, x.shape, x.stride())

    def write_back(self) -> None:
        width = len(self.band)
        before, inside, after = self.memory.split([width, len(self.original), width])
        check_guard_bands(before != self.band, after != self.band, self.name)
        # The kernel may have written to the original instead, through a table of pointers.
        if not torch.equal(inside, self.untouched):
            self.original.copy_(inside)


@cache
def band_for(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    numbers = torch.tensor(poison("float32", WIDE_BAND), device=device)
    return (
        (numbers if dtype.is_floating_point else numbers.nan_to_num(1)).to(dtype).view(torch.uint8)
    )
