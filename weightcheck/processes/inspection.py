"""What a worker finds out about the target that it has loaded, and about its GPU."""

import inspect
import os
import re
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from weightcheck.impls.adapters import Adapter
from weightcheck.impls.interface import Target

KERNELS = "weightcheck.impls.kernels."
COMPILED = f"{KERNELS}compiled"
REFERENCES = ("weightcheck.impls.references", f"{KERNELS}triton_", f"{KERNELS}pallas_")


def is_our_kernel(target: Target) -> bool:
    return (target.source or "").startswith(KERNELS)


def source_of(module: ModuleType | None) -> str:
    """Of a user's own module. An installed one holds much that is not the target."""
    file = Path(getattr(module, "__file__", None) or sys.prefix)
    if not (module and file.suffix == ".py" and file.is_file()):
        return ""
    is_library = module.__name__.startswith("weightcheck.") or _is_installed(file)
    return "" if is_library else file.read_text("utf-8", "replace")


def notes_on_compiling(name: str, source: str) -> tuple[str, ...]:
    if not re.search(r"^[^#\n]*\btorch\.compile\b", source, re.MULTILINE):
        return ()
    return (
        f"The file of {name} uses torch.compile, which stops compiling after 8 graphs, so most "
        f"cases may have run eagerly. {COMPILED}.compiled(function) rules that out.",
    )


def script_path(module: ModuleType | None) -> tuple[str, ...] | None:
    if module is None or module.__name__.startswith(REFERENCES):
        return None
    if module.__name__.startswith("weightcheck."):  # a binding, which the script quotes
        return ()
    file = Path(getattr(module, "__file__", None) or sys.prefix)
    if not file.is_file() or _is_installed(file):
        return ()
    if re.search(rb"^\s*(from|import)\s+weightcheck\b", file.read_bytes(), re.MULTILINE):
        return None
    depth = module.__name__.count(".") + (file.name == "__init__.py")
    return tuple(dict.fromkeys([str(file.parents[depth]), os.getcwd()]))


def own_methods(target: object) -> frozenset[str] | None:
    """None if the class may use something of `self` that it has not defined."""
    if not inspect.isclass(target):
        return frozenset()
    if not hasattr(target, "wrap"):  # no wrapper, so its sources need not be read
        return None
    kinds = target.__mro__[:-1]
    try:
        sources = [re.sub(r"\bdef \w+\(\s*self\b", "", inspect.getsource(x)) for x in kinds]
    except (OSError, TypeError):
        return None
    own = {*dir(target), *re.findall(r"\bself\.(\w+) = ", "".join(sources))}
    for kind, source in zip(kinds, sources, strict=True):
        inherited = {name for base in kind.__bases__ for name in dir(base)}
        if not own.issuperset(re.findall(r"\bself\b\.?(\w*)", source)):
            return None
        if not inherited.issuperset(re.findall(r"\bsuper\([^)]*\)\.?(\w*)", source)):
            return None
    return frozenset(name for name in dir(target) if not name.startswith("_"))


def _is_installed(file: Path) -> bool:
    return file.is_relative_to(sysconfig.get_path("purelib"))


def gpu(
    adapter: Adapter, framework: str, device: str
) -> tuple[dict[str, str], int, frozenset[str]]:
    """What a report records of it, the bytes that may be used, and the steps that may use TF32."""
    name, memory, tf32 = adapter.gpu_facts(device)
    # It overrules the framework in NVIDIA's libraries. XLA also writes matrix products of its own.
    if (override := os.environ.get("NVIDIA_TF32_OVERRIDE")) in ("0", "1"):
        own = framework == "jax" and tf32.get("matmul", False)
        tf32 = {step: override == "1" or (own and step == "matmul") for step in tf32}
    settings = [f"{step} {allowed}" for step, allowed in tf32.items()] or ["not on this GPU"]
    settings += [f"NVIDIA_TF32_OVERRIDE={override}"] * bool(override)
    driver = "unknown"
    with suppress(OSError, subprocess.SubprocessError, IndexError):
        command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        driver = subprocess.check_output(command, text=True, timeout=30).split()[0]
    environment = {"gpu": name, "driver": driver, f"{framework} tf32": ", ".join(settings)}
    return environment, memory, frozenset(step for step in tf32 if tf32[step])
