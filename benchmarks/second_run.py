"""The time of a JAX audit with the compilations of an earlier one, as a share of that one's."""

import os
import sys
import tempfile

from audit_cost import cost

for target in sys.argv[1:] or ("ref-jax/weight_norm", "ref-jax/batch_norm"):
    with tempfile.TemporaryDirectory() as os.environ["JAX_COMPILATION_CACHE_DIR"]:
        audit = ("-m", "weightcheck", "audit", target, "--dtype", "float32")
        (first, _), (second, _) = cost(*audit), cost(*audit)
    print(f"{target}: {first:.1f} s, then {second:.1f} s, which is {second / first:.2f} of that")
