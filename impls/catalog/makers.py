"""Short ways to declare a built-in target."""

from collections.abc import Iterator
from dataclasses import replace

from weightcheck.impls.interface import Documented, Target

# The error is about eps/‖v‖, and the least norm of the working range is 2⁻¹².
PADDLES_EPS = Documented(
    "Paddle's source gives its norm an eps of 1e-12, which shows in float64.",
    "^float64 gradient",
    1e-6,
)


def reference(framework: str, function: str, file: str = "") -> Target:
    """A trailing underscore marks the in-place form."""
    module, op = f"weightcheck.impls.references.{file or framework}", function.removesuffix("_")
    twin = f"{module}:{op}" if function != op else None
    name, source = f"ref-{framework}/{function}", f"{module}:{function}"
    return Target(name, op, framework, source, in_place=bool(twin), twin=twin)


def binding(library: str, framework: str, function: str, op: str = "", file: str = "") -> Target:
    """A trailing underscore marks the in-place form."""
    source = f"weightcheck.impls.bindings.{file or library}:{function}"
    op, in_place = op or function.removesuffix("_"), function.endswith("_")
    return Target(
        f"{library}/{function}", op, framework, source, library, in_place, library=library
    )


def bindings(library: str, framework: str, *ops: str) -> Iterator[Target]:
    return (binding(library, framework, op) for op in ops)


def constraint(target: Target) -> Target:
    return replace(target, has_gradient=False)


def with_a_fast_variance(target: Target) -> Target:
    """Unless it is the two-pass form, or has no variance."""
    if target.name.endswith("two_pass") or target.op in ("rms_norm", "spectral_norm"):
        return target
    switch = "use_fast_variance=True" if target.library == "flax" else 'algorithm="fast"'
    note = f"{target.library} says that its default, {switch}, is less stable."
    sign = "one pass|cancellation|times the standard|a constant slice"
    return replace(target, documented=Documented(note, sign))


def of_torch(name: str, op: str, source: str, twin: str | None = None) -> Target:
    """A function that needs no binding."""
    return Target(f"torch/{name}", op, "torch", source, "torch", bool(twin), twin)
