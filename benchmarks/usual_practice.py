"""How such code is usually tested: assert_close against float64, gradcheck, and a KS test."""

from functools import cache, partial
from itertools import product

import numpy as np
import torch
from jax import tree
from scipy import stats
from usual_practice_examples import FORMULAS, INITIALIZERS, WEIGHTS

from weightcheck.impls.adapters import adapter_for
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.oracles.conventions import Convention
from weightcheck.oracles.formats import FORMATS
from weightcheck.oracles.initializers import law_of
from weightcheck.processes.loading import load

KS_LEVEL = 1e-4


def covers(op, options):
    """The references here are the textbook's, and there is no usual test of state."""
    return op in FORMULAS | INITIALIZERS and not options.keys() & {"convention", "set"}


def rejects(function, op, framework, dtype, in_place=False, order=1, **_):
    adapter = adapter_for(framework)
    try:
        with np.errstate(all="ignore"), adapter.precision(dtype):
            if op in INITIALIZERS:
                _test_initializer(function, op, adapter, dtype)
                return False
            _test_values(function, op, adapter, dtype, in_place)
        if framework != "numpy" and not in_place:
            with adapter.precision("float64"):
                _test_gradients(function, op, adapter, order)
    except NotImplementedError:
        return False
    except Exception:
        return True
    return False


@cache
def examples(op, dtype):
    """(arguments, keywords, the reference's result in float64)."""
    rng, format = np.random.default_rng(0), FORMATS[dtype]
    reference = load(BUILT_IN[f"ref-numpy/{op}"].source)

    def normal(format, *shape):
        return format.round(rng.standard_normal(shape))

    drawn = FORMULAS[op](partial(normal, format), partial(normal, format.accumulator))
    return [
        (arguments, keywords, reference(*_on_arrays(np.float64, arguments), **keywords))
        for arguments, keywords in drawn
    ]


def _on_arrays(convert, arguments):
    return tree.map(lambda x: convert(x) if isinstance(x, np.ndarray) else x, arguments)


def _assert_close(observed, right, dtype):
    """With the default tolerances of the dtype."""
    tensors = (
        torch.tensor(np.array(x, float)).to(getattr(torch, dtype)) for x in (observed, right)
    )
    torch.testing.assert_close(*tensors)


def _test_values(function, op, adapter, dtype, in_place):
    put = partial(adapter.put, device=adapter.prepare("cpu"))
    for arguments, keywords, right in examples(op, dtype):
        arguments = _on_arrays(lambda x: put(x.copy()), arguments)
        result = function(*arguments, **keywords)
        if in_place:
            result = arguments[op.endswith("_decay")]
        observed, right = list(map(adapter.read, tree.leaves(result))), tree.leaves(right)
        assert observed[0].dtype.name == dtype
        assert len(observed) >= len(right)  # a unit may add its intermediates
        for pair in zip(observed, right, strict=False):
            _assert_close(*pair, dtype)


def _test_gradients(function, op, adapter, order):
    put = partial(adapter.put, device=adapter.prepare("cpu"))
    for arguments, keywords, _ in examples(op, "float64"):
        leaves, structure = tree.flatten(_on_arrays(put, arguments))
        arrays = [k for k, x in enumerate(leaves) if isinstance(x, adapter.ARRAY)]
        if op in ("batch_norm", "resnet_unit"):  # running statistics have no gradient
            vectors = [k for k in arrays if leaves[k].ndim == 1]
            arrays = sorted({*arrays} - {*vectors[2::4], *vectors[3::4]})
        elif op == "mask_values":
            arrays = arrays[:1]

        def of_arrays(*inputs, given=(leaves, structure, arrays, keywords)):
            leaves, structure, arrays, keywords = given
            changed = dict(enumerate(leaves)) | dict(zip(arrays, inputs, strict=True))
            return tree.leaves(function(*structure.unflatten(changed.values()), **keywords))[0]

        _gradcheck(of_arrays, [leaves[k] for k in arrays], order)


def _gradcheck(f, inputs, order):
    if isinstance(inputs[0], torch.Tensor):
        torch.manual_seed(0)
        inputs = [x.clone().requires_grad_() for x in inputs]
        for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck)[:order]:
            check(f, inputs, fast_mode=True)
    else:
        from jax import jit, test_util

        test_util.check_grads(jit(f), inputs, order, modes=["rev"], eps=1e-6)


def _test_initializer(function, op, adapter, dtype):
    device = adapter.prepare("cpu")
    for seed, (shape, keywords) in enumerate(product(WEIGHTS, INITIALIZERS[op])):
        initialize = adapter.initializer(partial(function, **keywords), seed, False)
        x = adapter.read(initialize(adapter.put(np.zeros(shape, FORMATS[dtype].dtype), device)))
        assert (x.shape, x.dtype.name) == (shape, dtype)
        x = x.astype(float).reshape(len(x), -1)
        if op == "constant":
            _assert_close(x, np.full_like(x, keywords["val"]), dtype)
        elif op == "orthogonal":
            # assert_close's defaults would hold the zeros of a half-precision result to 1e-5.
            error = np.abs(x @ x.T / keywords["gain"] ** 2 - np.eye(len(x))).max()
            assert error < max(1e-5, 4 * FORMATS[dtype].roundoff)
        else:
            cdf = partial(law_of(op, shape, Convention(), **keywords).mass, -np.inf)
            assert stats.kstest(x.ravel(), cdf).pvalue > KS_LEVEL
