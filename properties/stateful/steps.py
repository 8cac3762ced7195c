"""The steps in the life of a wrapped layer, and when each may be taken.

A step is a list, such as ["wrap", "weight", 0], so that it survives JSON.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import FLOAT32, FLOAT64, FORMATS, Format
from weightcheck.properties.case import Case, Setting
from weightcheck.properties.stateful.operation import has_modules

Step = list[Any]

REFUSALS = ("wrap_again", "wrap_out_of_range", "remove_absent")


@dataclass(frozen=True)
class Stage:
    """A weight-normed layer without its values."""

    runs: ClassVar[tuple[str, ...]] = ("forward", "infer", "train")
    looks: ClassVar[tuple[str, ...]] = ("forward",)  # the passes that show all that it computes
    editable: ClassVar[tuple[str, ...]] = ("g", "v")

    setting: Setting
    ranks: Mapping[str, int]  # of the weight, and of any bias
    format: Format
    dims: Mapping[str, int | None] = field(default_factory=dict)  # of what is wrapped
    original: "Stage | None" = None  # the layer that this one was copied from

    @classmethod
    def of(cls, case: Case, setting: Setting) -> "Stage":
        ranks = {case.parameters["name"]: case.first.ndim}
        return cls(
            setting, ranks | ({"bias": 1} if case.parameters["bias"] else {}), setting.format
        )

    @property
    def plain(self) -> list[str]:
        return [name for name in self.ranks if name not in self.dims]

    @property
    def wrappable(self) -> list[str]:
        return [name for name in self.plain if self.ranks[name] >= self.setting.convention.min_rank]

    @property
    def other_format(self) -> Format:
        """A cast goes to a neighbouring format, and the next one back."""
        if self.format is not self.setting.format:
            return self.setting.format
        return FLOAT64 if self.format is FLOAT32 else FLOAT32

    @property
    def arithmetic(self) -> Format:
        """A cast to a wider format earns no tighter budget: that one was not asked for."""
        return min(self.format, self.setting.format, key=lambda format: format.precision)

    def keys(self, name: str) -> list[str]:
        return [f"{name}_g", f"{name}_v"] if name in self.dims else [name]

    def learned(self, name: str) -> list[str]:
        """The keys that get gradients."""
        return self.keys(name)

    def unchanged(self, action: str) -> list[str]:
        """The parameters that this way of running the layer must leave alone."""
        return [key for name in self.ranks for key in self.learned(name)]

    def dim_for(self, dim: int | None) -> int | None:
        """The dim to wrap along, where a geometry proposes this one."""
        return dim

    def allows(self, step: Step) -> bool:
        match step:
            case ["wrap", name, dim]:
                return name in self.wrappable and self._is_dim(name, dim)
            case ["wrap_again", name, dim]:
                return name in self.dims and self._is_dim(name, dim)
            case ["wrap_out_of_range", name, int(dim)]:
                return name in self.wrappable and not self._is_dim(name, dim)
            case ["remove" | "read", name] | ["edit", name, "g" | "v"]:
                return name in self.dims
            case ["remove_absent", name]:
                return name in self.plain
            case ["freeze", name]:
                return name in self.ranks and has_modules(self.setting)
            case ["cast", dtype]:
                return bool(dtype == self.other_format.name)
            case ["train"]:
                return "reverse" in self.setting.framework.modes
            case ["run_original"]:
                return self.original is not None
            case ["forward" | "infer" | "save" | "load" | "copy"]:
                return True
        return False

    def after(self, step: Step) -> "Stage":
        match step:
            case ["wrap", name, dim]:
                return replace(self, dims={**self.dims, name: dim})
            case ["remove", name]:
                return replace(self, dims={k: dim for k, dim in self.dims.items() if k != name})
            case ["cast", dtype]:
                return replace(self, format=FORMATS[dtype])
            case ["copy"]:
                return replace(self, original=self)
            case ["run_original"]:
                return replace(self, original=None)
        return self

    def allowed(self, steps: Iterable[Step]) -> Iterator[Step]:
        """The steps without those that cannot be taken when their turn comes."""
        stage = self
        for step in steps:
            if stage.allows(step):
                yield step
                stage = stage.after(step)

    def passed(self, step: Step, convention: Convention) -> Step:
        """The step with its dim as the convention spells it."""
        if step[0] in ("wrap", "wrap_again") and convention.whole_tensor == "minus_one":
            action, name, dim = step
            return [action, name, {None: -1, -1: self.ranks[name] - 1}.get(dim, dim)]
        return step

    def _is_dim(self, name: str, dim: Any) -> bool:
        return dim is None or (type(dim) is int and -self.ranks[name] <= dim < self.ranks[name])
