"""`weightcheck.strategies.arguments`, as a user's own test has it."""

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from support import FORMULAS

from weightcheck import UsageError, assert_accurate
from weightcheck.impls.catalog import BUILT_IN
from weightcheck.processes.loading import load
from weightcheck.strategies import arguments

pytestmark = pytest.mark.filterwarnings("ignore::weightcheck.AccuracyWarning")


@pytest.mark.parametrize("framework", ["numpy", "torch"])
@pytest.mark.parametrize("op", [op for op in FORMULAS if op != "resnet_layer"])
@settings(max_examples=15)
@given(data=st.data(), optional=st.booleans())
def test_a_reference_is_accurate_on_what_is_drawn(op, framework, data, optional):
    args = data.draw(arguments(op, framework, optional=optional))
    result = load(BUILT_IN[f"ref-{framework}/{op}"].source)(*args, **args.keywords)
    assert_accurate(result, op, *args, **args.keywords)


def test_a_fault_is_found_and_hypothesis_shrinks_it():
    def loses_the_tail(args):
        v, _, _ = args
        return v.shape[-1] > 4 and v[..., 4:].any()

    v, _, _ = find(arguments("weight_norm", dtypes="float32"), loses_the_tail)
    assert v.dtype == np.float32 and v.size <= 8


def test_keywords_vary_only_on_request():
    seen = {(): set(), ("layout",): set()}

    @given(st.sampled_from(list(seen)), st.data())
    def draw(keywords, data):
        args = data.draw(arguments("batch_norm", keywords=keywords, views=False))
        assert args[0].flags.c_contiguous and args.keywords["training"]
        seen[keywords].add(args.keywords["layout"])

    draw()
    assert seen == {(): {"NHWC"}, ("layout",): {"NHWC", "NCHW"}}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"op": "normal"}, "use weightcheck.audit"),
        ({"op": "renrom"}, "Did you mean 'renorm'"),
        ({"op": "renorm", "dtypes": ["half"]}, "unknown dtype"),
        ({"op": "batch_norm", "keywords": ["layuot"]}, "Did you mean 'layout'"),
    ],
)
def test_a_wrong_argument_is_named(given, words):
    with pytest.raises(UsageError, match=words):
        arguments(**given)
