"""A standard audit of Liger's RMSNorm in the interpreter, beside one of torch's own."""

from audit_cost import cost


def main():
    own, interpreted = (
        cost("-m", "weightcheck", "audit", f"{library}/rms_norm", "--dtype", "float32")[0]
        for library in ("torch", "liger")
    )
    print(f"torch {own:.0f} s, Liger {interpreted:.0f} s: {interpreted / own:.1f} times as long")


if __name__ == "__main__":
    main()
