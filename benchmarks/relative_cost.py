"""A standard float32 audit of each norm beside weight norm's, and of a traced one beside its own.

Each audit is a command of its own, start-up included.
"""

import torch
from audit_cost import cost

OPS = ("rms_norm", "layer_norm", "add_rms_norm", "group_norm", "l2_normalize", "spectral_norm")
TRACED = ("--reference", f"{__file__}:eager", "--inputs", f"{__file__}:example")


def eager(x, weight, eps):
    h = x.float()
    return weight * (h * (h.pow(2).mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)


def example():
    return torch.ones(8, 64), torch.ones(64), 1e-6


def seconds(*arguments):
    return cost("-m", "weightcheck", "audit", *arguments, "--dtype", "float32")[0]


def main():
    print("| audit | seconds | against | ratio |\n|---|---|---|---|")
    times = {op: seconds(f"ref-torch/{op}") for op in ("weight_norm", *OPS)}
    for op in OPS:
        print(
            f"| `{op}` | {times[op]:.1f} | `weight_norm` | {times[op] / times['weight_norm']:.2f} |"
        )
    traced = seconds("weightcheck.impls.references.normalization_torch:rms_norm", *TRACED)
    print(f"| a traced RMSNorm | {traced:.1f} | `rms_norm` | {traced / times['rms_norm']:.2f} |")


if __name__ == "__main__":
    main()
