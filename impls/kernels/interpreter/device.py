"""Answers for the GPU that is not there, as an H100 would."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
import triton

from weightcheck.impls.kernels.interpreter.compiling import HOPPER, KernelWithoutGpu

GPU_PROPERTIES = SimpleNamespace(
    name="NVIDIA H100 (interpreted)",
    major=9,
    minor=0,
    multi_processor_count=132,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=2**16,
    warp_size=32,
    total_memory=80 * 2**30,
    L2_cache_size=50 * 2**20,
    shared_memory_per_block=48 * 2**10,
    shared_memory_per_block_optin=227 * 2**10,
    shared_memory_per_multiprocessor=228 * 2**10,
)
DRIVER_PROPERTIES = {
    "max_shared_mem": GPU_PROPERTIES.shared_memory_per_block_optin,
    "max_num_regs": GPU_PROPERTIES.regs_per_multiprocessor,
    "multiprocessor_count": GPU_PROPERTIES.multi_processor_count,
    "warpSize": GPU_PROPERTIES.warp_size,
}
CUDA_ANSWERS = {
    "device_count": 1,
    "current_device": 0,
    "set_device": None,
    "synchronize": None,
    "device": nullcontext(),
    "device_of": nullcontext(),
    "get_device_properties": GPU_PROPERTIES,
    "get_device_capability": (GPU_PROPERTIES.major, GPU_PROPERTIES.minor),
    "get_device_name": GPU_PROPERTIES.name,
    "is_bf16_supported": True,
}


class SeemingGpu(str):
    """A tensor's device. It says that its type is cuda, and torch reads it as "cpu"."""

    type, index = "cuda", 0  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return str(other) in ("cpu", "cuda", "cuda:0")

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class PhiloxState:
    """CUDA's generator, as kernels that draw their own numbers use it: a seed and an offset."""

    def __init__(self) -> None:
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> None:
        self.state = torch.tensor([seed % 2**63, 0])

    def get_state(self) -> torch.Tensor:
        return self.state.clone().view(torch.uint8)

    def set_state(self, state: torch.Tensor) -> None:
        self.state = state.clone().view(torch.int64)


def stand_in_for_a_gpu() -> None:
    """Before any kernel's module is imported, since many ask their questions then."""
    triton.compile = triton.compiler.compile = KernelWithoutGpu
    # Calls are not interpreted, and this changes no value.
    triton.JITFunction.noinline = property(lambda _: False, lambda *_: None)
    driver = SimpleNamespace(
        get_current_target=lambda: HOPPER,
        get_current_device=lambda: 0,
        get_current_stream=lambda device=0: 0,
        get_device_capability=lambda device=0: CUDA_ANSWERS["get_device_capability"],
        get_active_torch_device=lambda: SeemingGpu("cpu"),
        get_device_interface=lambda: torch.cuda,
        get_benchmarker=lambda: triton.testing.do_bench,
        utils=SimpleNamespace(get_device_properties=lambda device: DRIVER_PROPERTIES),
    )
    triton.runtime.driver.set_active(driver)
    answer_for(torch.cuda)
    os.environ.setdefault("GEMS_VENDOR", "nvidia")  # FlagGems would run nvidia-smi to find out


def answer_for(cuda: Any) -> None:
    """torch itself and our adapter still get the truth from that module."""
    generator = PhiloxState()

    class Answering(type(cuda)):  # type: ignore[misc]
        def __getattribute__(self, name: str) -> Any:
            asker = sys._getframe(1).f_globals.get("__name__", "")
            if name == "manual_seed_all":
                return generator.manual_seed
            if asker.partition(".")[0] == "torch" or asker.startswith("weightcheck.impls.adapters"):
                return super().__getattribute__(name)
            if name in CUDA_ANSWERS:
                return lambda *_, **__: CUDA_ANSWERS[name]
            return (generator,) if name == "default_generators" else super().__getattribute__(name)

    cuda.__class__ = Answering


def disguise_tensors() -> None:
    """So that a wrapper beside a kernel launches it, and with the grid that it has on a GPU."""
    torch.set_deterministic_debug_mode("warn")  # under which torch.empty is full of NaN
    for name, answer in {"is_cuda": True, "is_cpu": False, "device": SeemingGpu("cpu")}.items():
        setattr(torch.Tensor, name, property(for_kernel_code(getattr(torch.Tensor, name), answer)))


def for_kernel_code(truth: Any, answer: Any) -> Callable[[torch.Tensor], Any]:
    def get(tensor: torch.Tensor) -> Any:
        scope = sys._getframe(1).f_globals
        is_kernel_code = scope.get("__name__", "").partition(".")[0] not in (
            "torch",
            "triton",
        ) and any(
            x is triton or x is triton.language or isinstance(x, triton.KernelInterface)
            for x in scope.values()
        )
        return answer if is_kernel_code else truth.__get__(tensor)

    return get
