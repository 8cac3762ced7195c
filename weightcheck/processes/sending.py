"""Pickles users' objects for another process."""

import pickle
import sys
from types import ModuleType
from typing import Any

import cloudpickle

from weightcheck.errors import UsageError
from weightcheck.impls.kernels.languages import make_kernels_picklable


def module_of(thing: Any) -> ModuleType | None:
    return sys.modules.get(getattr(thing, "__module__", None) or "")


def is_importable(module: ModuleType) -> bool:
    """Whether a worker would find this very module by its name."""
    top = sys.modules.get(module.__name__.partition(".")[0])
    spec = getattr(top, "__spec__", None)
    if spec is None or module.__name__ == "__main__":
        return False
    found = (finder.find_spec(spec.name, None) for finder in sys.meta_path)
    return any(other and other.origin == spec.origin for other in found)


def pickled(thing: Any, name: str, module: ModuleType | None = None) -> bytes:
    """What comes from its module goes by value, if a worker cannot import that."""
    module = module or module_of(thing)
    by_value = module is not None and not is_importable(module)
    make_kernels_picklable()
    try:
        if by_value:
            cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps(thing))
    except (pickle.PicklingError, TypeError, RuntimeError, ValueError) as error:
        raise UsageError(f"cannot send {name} to a worker process: {error}") from None
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)
