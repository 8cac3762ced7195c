"""GPU kernels and compiled code."""

from weightcheck.impls.interface import Target

PACKAGE = "weightcheck.impls.kernels"
NORMS = ("weight_norm", "renorm")


def _triton(file: str, op: str) -> Target:
    source = f"{PACKAGE}.triton_{file}:{op}"
    return Target(f"ref-triton/{op}", op, "torch", source, library="triton")


def _pallas(file: str, op: str) -> Target:
    return Target(f"ref-pallas/{op}", op, "jax", f"{PACKAGE}.pallas_{file}:{op}")


def _compiled(name: str, op: str, function: str, convention: str) -> Target:
    return Target(f"compiled/{name}", op, "torch", f"{PACKAGE}.compiled:{function}", convention)


TARGETS = (
    *(_triton("norms", op) for op in NORMS),
    *(_triton("normalization", op) for op in ("rms_norm", "layer_norm")),
    *(_triton("units", op) for op in ("batch_norm", "resnet_unit")),
    *(_triton("initializers", op) for op in ("uniform", "normal")),
    *(_pallas("norms", op) for op in NORMS),
    _pallas("normalization", "rms_norm"),
    *(_compiled(op, op, f"reference_{op}", "textbook") for op in NORMS),
    *(_compiled(f"torch.{op}", op, f"torch_{op}", "torch") for op in NORMS),
)
