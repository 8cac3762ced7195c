"""Stands in for triton.compile: it stops at Triton's IR, which a launch then interprets."""

import operator
from collections import Counter
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import make_tensordesc_arg
from triton.compiler import ASTSource, make_backend

from weightcheck.impls.kernels.interpreter.memory import DeviceMemory
from weightcheck.impls.kernels.interpreter.parsing import parse_kernel
from weightcheck.impls.kernels.interpreter.programs import InterpretedKernel

HOPPER = GPUTarget("cuda", 90, 32)
LARGEST_GRID = (2**31 - 1, 2**16 - 1, 2**16 - 1)  # CUDA's
LAUNCHES: Counter[str] = Counter()  # by where they ran, and under "tf32" if they used it
KERNELS: dict[Any, tuple[str, InterpretedKernel]] = {}


class KernelWithoutGpu:
    """What callers use of a compiled kernel."""

    function = packed_metadata = None
    n_regs, n_spills = 32, 0

    def __init__(self, src: Any, target: Any = None, options: Any = None, **_: Any) -> None:
        settings = make_backend(HOPPER).parse_options(options or {})
        self.name, self.signature = src.name, src.signature
        self.metadata = SimpleNamespace(**vars(settings), name=src.name, shared=1024)
        # Without what is known of alignment, which changes no value, most launches share their IR.
        source = ASTSource(src.fn, src.signature, src.constants)
        if (key := (src.fn, source.hash(), settings.debug)) not in KERNELS:
            text = triton_ir(source, settings)
            KERNELS[key] = text, InterpretedKernel(parse_kernel(text))
        text, self.kernel = KERNELS[key]
        self.asm = {"ttir": text}

    def __getitem__(self, grid: Any) -> Any:
        return lambda *arguments, stream=None: self.launch(grid, arguments)

    def run(self, *given: Any) -> None:
        """The grid, six things for CUDA and its hooks, and the kernel's arguments."""
        self.launch(given[:3], given[9:])

    def launch(self, grid: Any, arguments: Any) -> None:
        LAUNCHES["interpreted"] += 1
        x, y, z = lengths = tuple(map(operator.index, grid))
        if not all(0 <= n <= most for n, most in zip(lengths, LARGEST_GRID, strict=True)):
            raise RuntimeError(
                f"CUDA refuses the grid {lengths} of {self.name}: at most {LARGEST_GRID}"
            )
        memory, flat = DeviceMemory(), list[Any]()
        for (name, kind), argument in zip(self.signature.items(), arguments, strict=True):
            flat += as_numbers(kind, argument, f"{name} in {self.name}", memory)
        self.kernel.launch((x, y, z), flat, memory)

    def launch_metadata(self, *_: Any) -> None:
        pass

    def _init_handles(self) -> None:
        pass


def as_numbers(kind: Any, argument: Any, name: str, memory: DeviceMemory) -> Iterator[Any]:
    if isinstance(kind, tuple):
        for each, part in zip(kind, argument, strict=True):
            yield from as_numbers(each, part, name, memory)
    elif kind.startswith("tensordesc"):
        base, *numbers = make_tensordesc_arg(argument, None)
        yield from (memory.pointer_to(base, name), *numbers)
    elif kind != "constexpr":
        yield memory.pointer_to(argument, name) if kind.startswith("*") else argument


def triton_ir(source: Any, settings: Any) -> str:
    """A kernel that the compiler refuses raises here what it raises on a GPU."""
    backend, context = make_backend(HOPPER), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions = backend.get_codegen_implementation(settings)
    module = source.make_ir(HOPPER, settings, functions, backend.get_module_map(), context)
    backend.make_ttir(module, {}, settings, 80)  # as before Hopper, descriptors become pointers
    flattening = ir.pass_manager(context)
    passes.convert.add_scf_to_cf(flattening)
    passes.common.add_inliner(flattening)  # of the functions that return early
    try:
        flattening.run(module, "flattening")
    except RuntimeError:
        raise NotImplementedError(f"the branches of {source.name} cannot be interpreted") from None
    return str(module.str_nodebug())
