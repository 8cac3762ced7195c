"""What is run on a GPU, the most telling first."""

from dataclasses import dataclass

TESTS = ("tests/test_kernels.py", "tests/test_reference_kernels.py")
# Beyond 2³¹ elements. A rehearsal has no room for that, and no time to interpret it.
HUGE, HUGE_ON_A_CPU = "49153x49152", "193x192"


@dataclass(frozen=True)
class Stage:
    """Targets in one dtype, but for those that an earlier stage has in it."""

    patterns: str
    dtype: str = "float32"
    per_shard: int = 1  # cheap audits share the start of a process
    required: bool = False  # the run is no pass unless each of them is judged
    huge: bool = False


SHORT = (
    Stage("ref-triton/weight_norm", "float16", required=True, huge=True),
    Stage("ref-triton/*", required=True),
    Stage("ref-pallas/*", required=True),
    Stage("torch/*", per_shard=3, required=True),
    Stage("ref-triton/*", "bfloat16", required=True),
    Stage("ref-torch/*", per_shard=5),
    Stage("ref-jax/*norm ref-jax/resnet_unit"),
    Stage("compiled/[!t]*"),
    Stage("compiled/torch.*"),
    Stage("ref-jax/*", per_shard=2),
    Stage("ref-pallas/*", "bfloat16"),
)

# Only the references are compiled in these: the faults of compiled/torch.* are known in float32.
OTHERS = ("ref-triton/*", "ref-pallas/*", "torch/*", "ref-torch/*", "ref-jax/*", "compiled/[!t]*")
FULL = (
    *SHORT,
    *(Stage(family, dtype) for dtype in ("bfloat16", "float16", "float64") for family in OTHERS),
)
