"""The built-in targets: our references, and real libraries under their own conventions."""

from weightcheck.impls.catalog import (
    initializers,
    kernel_libraries,
    kernels,
    mlx,
    modifiers,
    normalization,
    norms,
    stateful,
    units,
)

BUILT_IN = {
    target.name: target
    for family in (
        norms,
        normalization,
        modifiers,
        stateful,
        units,
        kernels,
        kernel_libraries,
        initializers,
        mlx,
    )
    for target in family.TARGETS
}
