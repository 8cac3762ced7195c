"""Short ways to declare a built-in target."""

from collections.abc import Iterator

from weightcheck.impls.interface import Target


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


def of_torch(name: str, op: str, source: str, twin: str | None = None) -> Target:
    """A function that needs no binding."""
    return Target(f"torch/{name}", op, "torch", source, "torch", bool(twin), twin)
