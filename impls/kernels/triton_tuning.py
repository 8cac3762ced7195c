"""Makes each autotuner use the configuration that a call names. Standalone scripts quote this."""

import sys
from collections import defaultdict
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

REHEARSED = 2**12  # elements of a launch's largest tensor


@dataclass
class Tuning:
    configuration: int = 0  # each tuner takes the one at this place, counting round and round
    offered: dict[str, list[Any]] = field(default_factory=dict)  # by kernel, since the last choice

    def choose(self, configuration: int) -> None:
        self.configuration, self.offered = configuration, {}

    def in_words(self) -> tuple[str, ...]:
        """What each choice means."""
        return tuple(
            " and ".join(
                f"{name}({settings_of(fit[k % len(fit)])})" for name, fit in self.offered.items()
            )
            for k in range(max(map(len, self.offered.values()), default=0))
        )


TUNING = Tuning()


def take_over_tuning() -> None:
    """Of Triton's tuner, and of those that libraries will derive from it."""

    def take_over(tuner: Any) -> None:
        if "run" in vars(tuner):
            tuner.run = with_chosen_configuration(tuner.run)

    take_over(Autotuner)
    Autotuner.__init_subclass__ = classmethod(take_over)


def forget_winners() -> None:
    """FlagGems remembers each first launch in front of the tuner, and repeats it."""
    if entry := getattr(sys.modules.get("flag_gems.utils.libentry"), "LibEntry", None):
        entry.kernel_cache = property(lambda _: defaultdict(dict), lambda *_: None)


def with_chosen_configuration(run: Any) -> Any:
    @wraps(run)
    def launch(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        if len(offered := tuner.configs) < 2:
            return run(tuner, *arguments, **keywords)
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        named, fit = tuner.nargs | keywords, list(tuner.prune_configs(keywords))
        TUNING.offered[tuner.base_fn.__name__], first = fit, TUNING.configuration % len(fit)
        sizes = [x.numel() for x in named.values() if hasattr(x, "numel")]
        *preferred, last = fit[first:] + fit[:first]
        for config in [*preferred, last]:
            tuner.configs = [config]
            try:
                if max(sizes, default=0) <= REHEARSED:
                    rehearse(tuner, config, arguments, keywords, named | config.all_kwargs())
                return run(tuner, *arguments, **keywords)
            except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
                if config is last:  # a tuner passes over such a one too, if it can
                    raise
            finally:
                tuner.configs = offered
        return None

    return launch


def rehearse(tuner: Any, config: Any, arguments: Any, keywords: Any, named: Any) -> None:
    """As a tuner's timing does. It spoils a kernel that lacks reset_to_zero or restore_value."""
    if config.pre_hook:
        config.pre_hook(named)
    tuner.pre_hook(named)
    tuner.fn.run(*arguments, **keywords, **config.all_kwargs())
    tuner.post_hook(named, exception=None)
    tuner.pre_hook(named, reset_only=True)


def settings_of(config: Any) -> str:
    settings = config.kwargs | {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return ", ".join(f"{name}={setting}" for name, setting in settings.items())
