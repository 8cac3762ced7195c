"""What a layer under spectral norm stores, and the weight and vectors that follow from that."""

from dataclasses import replace
from math import prod

import numpy as np

from weightcheck.oracles.exact import Quantity
from weightcheck.oracles.expected import Expected
from weightcheck.oracles.formats import Array, Format
from weightcheck.oracles.ops import spectral_norm
from weightcheck.oracles.ops.layers import exactly
from weightcheck.oracles.oracle import OUTPUT, Question
from weightcheck.oracles.slicing import Slicing
from weightcheck.properties.ops.spectral_norm import VECTORS
from weightcheck.properties.stateful.history import Snapshot
from weightcheck.properties.stateful.operation import has_modules, peaks_in_range
from weightcheck.properties.stateful.steps import REFUSALS, Stage, Step

# For each spectral_state, the parts that a pass in training writes.
ADVANCING = {"vectors": ("u", "v"), "u": ("u",), "weight": ("u", "orig")}


class SpectralStage(Stage):
    runs = ("forward", "infer", "train", "train_twice")
    looks = ("infer", "forward")
    editable = ("orig",)

    @property
    def state(self) -> str:
        return self.setting.convention.spectral_state

    @property
    def wrappable(self) -> list[str]:
        return [name for name in self.plain if name != "bias"]

    def vectors(self, name: str) -> list[str]:
        return [key for key in self.advancing(name) if key not in self.learned(name)]

    def advancing(self, name: str) -> list[str]:
        return [f"{name}_{part}" for part in ADVANCING[self.state] if name in self.dims]

    def learned(self, name: str) -> list[str]:
        return [f"{name}_orig" if name in self.dims else name]

    def keys(self, name: str) -> list[str]:
        return [*self.learned(name), *self.vectors(name)]

    def unchanged(self, action: str) -> list[str]:
        written = [key for name in self.dims for key in self.advancing(name) if action != "infer"]
        return [key for key in super().unchanged(action) if key not in written]

    def dim_for(self, dim: int | None) -> int | None:
        """None is the axis of outputs, and the only one that JAX's libraries take.

        From 2 on, code may well order v's elements in more than one way.
        """
        return dim if dim in (0, 1) and not self.setting.framework.compiles else None

    def allows(self, step: Step) -> bool:
        match step:
            case ["wrap", _, dim]:
                return dim == self.dim_for(dim) and super().allows(step)
            case ["edit", name, part]:
                return name in self.dims and part in self.editable
            case ["train_twice"]:  # elsewhere, no pass can write to what another has kept
                return has_modules(self.setting)
            case [action, *_] if action in ("read", "cast", *REFUSALS):
                return False
        return super().allows(step)


class SpectralSnapshot(Snapshot):
    stage: SpectralStage

    def slicing(self, name: str) -> Slicing:
        """One slice, which holds the matrix row after row."""
        axes, dim = range(len(self.shape(name))), self.stage.dims[name]
        rows = axes[self.axis if dim is None else dim]
        return Slicing(self.shape(name), (rows, *(axis for axis in axes if axis != rows)))

    def lengths(self, name: str) -> dict[str, int]:
        rows, *rest = (self.shape(name)[axis] for axis in self.slicing(name).reduced)
        return {"u": rows, "v": prod(rest)}

    def form(self, name: str, key: str) -> tuple[tuple[int, ...], Format]:
        """Beside half precision, the vectors may be float32."""
        if key not in self.stage.vectors(name):
            return super().form(name, key)
        wide = self.stage.format.accumulator
        format = wide if self.arrays[key].dtype == wide.dtype else self.stage.format
        return (self.lengths(name)[key[-1]],), format

    def iterated(
        self, name: str, steps: int, cotangent: Array | None = None
    ) -> dict[str, Expected]:
        """w/σ and the new vectors by key, or their gradients. Empty outside the range."""
        slicing, lengths, setting = self.slicing(name), self.lengths(name), self.trial.setting
        w, u = self.arrays[f"{name}_orig"], self.arrays[f"{name}_u"]
        v = self.arrays.get(f"{name}_v", np.ones(lengths["v"], u.dtype))  # unread, if not stored
        if not peaks_in_range(w, slicing, zero=False):
            return {}
        if not all(VECTORS.in_range(x.astype(np.float64)) for x in (u, v)):
            return {}
        convention = setting.convention
        if self.stage.state != "vectors":
            convention = replace(convention, first_vector="v")
        views = [slicing.view(), *(Slicing((n,), (0,)).view() for n in lengths.values())]
        question = Question(
            spectral_norm.ORACLE,
            self.stage.format,
            {"w": w, "u": u, "v": v} | ({} if cotangent is None else {"cotangent": cotangent}),
            dict(zip(("w", "u", "v"), views, strict=True)),
            dict(zip((OUTPUT, "new_u", "new_v"), views, strict=True)),
            {"steps": steps, "eps": convention.eps, "convention": convention},
            setting.on_gpu,
            fixed=("u", "v"),
        )
        what: Quantity = "value" if cotangent is None else "reverse"
        keys = (f"{name}_{part}" for part in ("orig", "u", "v"))
        return dict(zip(keys, question.answer(what)[what], strict=True))

    def applied(self, name: str, training: bool) -> Expected | None:
        """Without a stored v, inference takes a step too, unless training left it w/σ."""
        key, state = f"{name}_orig", self.stage.state
        if training or state != "weight":
            return self.iterated(name, steps=int(training or state == "u")).get(key)
        return exactly(self.arrays[key]) if np.isfinite(self.arrays[key]).all() else None

    def weights(self, training: bool = True) -> dict[str, Expected | None]:
        return {
            name: self.applied(name, training) if name in self.stage.dims else self.weight(name)
            for name in self.stage.ranks
        }

    def folded(self, name: str) -> list[Expected]:
        """Removal may keep the function of either mode."""
        return [right for training in (False, True) if (right := self.applied(name, training))]

    def gradients(self, name: str, cotangent: Array) -> dict[str, list[Expected]]:
        """A weight that was overwritten with w/σ may also be trained as a plain one."""
        plain = [exactly(cotangent)] * (self.stage.state == "weight")
        return {key: [right, *plain] for key, right in self.iterated(name, 1, cotangent).items()}
