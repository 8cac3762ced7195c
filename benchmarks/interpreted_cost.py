"""A standard audit of Liger's RMSNorm in the interpreter, beside one of torch's own."""

from audit_cost import cost


def main():
    print("| dtype | `torch/rms_norm` | `liger/rms_norm` | ratio |\n|---|---|---|---|")
    for dtype in ("float32", "bfloat16"):
        own, interpreted = (
            cost("-m", "weightcheck", "audit", f"{library}/rms_norm", "--dtype", dtype)[0]
            for library in ("torch", "liger")
        )
        print(f"| {dtype} | {own:.0f} s | {interpreted:.0f} s | {interpreted / own:.1f} |")


if __name__ == "__main__":
    main()
