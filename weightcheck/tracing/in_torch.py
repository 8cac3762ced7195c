"""Runs torch code, and notes what each of its operators computes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.autograd.function import BackwardCFunction
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from weightcheck.oracles.primitives.elementary import FROZEN, Node
from weightcheck.oracles.primitives.moving import overwritten
from weightcheck.tracing import aten
from weightcheck.tracing.functions import where
from weightcheck.tracing.memory import Memory, Span, cast, in_its_dtype
from weightcheck.tracing.symbols import Symbol, Untraceable, each, rearranged

# Ways to a tensor's numbers that pass the dispatcher by.
ESCAPES = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr", "untyped_storage"}
SHAPE_ONLY = {"empty_like", "zeros_like", "ones_like", "full_like", "is_same_size"}
SHAPE_ONLY |= {f"new_{kind}" for kind in ("empty", "empty_strided", "zeros", "ones", "full")}


def span_of(x: torch.Tensor) -> Span:
    with torch._C.DisableTorchFunction():
        storage, dtype = x.untyped_storage(), str(x.dtype).removeprefix("torch.")
    size, offset = storage.nbytes() // x.element_size(), int(x.storage_offset())

    def contents() -> Any:
        return _numbers(x.detach().as_strided((size,), (1,), 0))

    return Span(storage._cdata, size, offset, tuple(x.shape), x.stride(), dtype, x, contents)


def _numbers(x: torch.Tensor) -> Any:
    if x.is_complex():
        raise Untraceable("a complex number")
    with torch._C.DisableTorchFunction():
        return x.detach().cpu().double().numpy().copy()


def read(memory: Memory, x: torch.Tensor) -> Symbol:
    return memory.read(span_of(x), lambda: _numbers(x))


def used(memory: Memory, x: torch.Tensor, differentiated: bool) -> Symbol:
    """With a gradient only where autograd has one."""
    value = read(memory, x)
    is_cut_off = not (x.requires_grad and torch.is_grad_enabled())
    if differentiated and is_cut_off and value.source.varies and x.is_floating_point():
        return each(FROZEN, value)
    return value


def _tensors(*trees: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(trees) if isinstance(x, torch.Tensor)]


class _Guard(TorchFunctionMode):
    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.memory = memory

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in ESCAPES and self.memory.varies(
            span_of(args[0])
        ):
            raise Untraceable(f"{name}, which takes the numbers out of torch,")
        return func(*args, **kwargs or {})


class _Recorder(TorchDispatchMode):
    def __init__(self, memory: Memory, differentiated: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.memory, self.differentiated = memory, differentiated

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or torch imports its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.removesuffix("_")
        if torch.is_inference_mode_enabled():  # then composite operators come whole
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise Untraceable(f"{name}, which draws random numbers,")
        if func.is_view or torch.Tag.inplace_view in func.tags or name == "_unsafe_view":
            return func(*args, **kwargs)

        memory, options = self.memory, {k: value for k, value in kwargs.items() if k != "out"}
        operands = [] if name in SHAPE_ONLY else _tensors(args, options)
        varies, since = any(memory.varies(span_of(x)) for x in operands), Node()
        # Before the call, which may write to them.
        symbols = {id(x): used(memory, x, self.differentiated) for x in operands}
        unseen = self._written_unseen(func, kwargs.get("out", args[:1]), operands)
        result = func(*args, **kwargs)
        outputs = _tensors(result)
        if "empty" in name and outputs[0].is_floating_point():  # the same garbage every time
            outputs[0].fill_(torch.nan)

        found: Sequence[Symbol] = ()
        try:
            # Constants are followed too, since how the reference rounds them says nothing.
            if varies or (operands and outputs and outputs[0].is_floating_point()):
                found = self._meaning(func, name, args, options, outputs, symbols)
        except Untraceable:
            if varies:
                raise
        for x, value in zip(outputs, found, strict=False):
            if unseen:
                fits = value.index.size == x.numel()
                value = each(overwritten, unseen, value.reshape(*x.shape) if fits else value)
            memory.store(span_of(x), value, since, not func._schema.is_mutable)
        for x in outputs[len(found) :]:
            if varies:
                memory.spoil(span_of(x), f"a further result of {name}, such as its indices,")
            elif memory.varies(span_of(x)):
                memory.write(span_of(x), read(Memory(), x), is_new=False)
            else:
                memory.forget(span_of(x))
        if name in aten.BATCH_NORMS and args[5]:
            for x in _tensors(args[3:5]):
                memory.spoil(span_of(x), "the update of a running statistic")
        return result

    def _written_unseen(self, func: Any, target: Any, operands: Any) -> Symbol | None:
        """The old value, if this writes to a tensor without autograd's knowledge."""
        is_seen = torch.is_grad_enabled() and any(x.requires_grad for x in operands)
        if not (func._schema.is_mutable and self.differentiated) or is_seen:
            return None
        written = [x for x in _tensors(target)[:1] if x.is_floating_point()]
        return next((read(self.memory, x) for x in written if self.memory.varies(span_of(x))), None)

    def _meaning(
        self,
        func: Any,
        name: str,
        args: Any,
        options: Any,
        outputs: Any,
        symbols: dict[int, Symbol],
    ) -> Sequence[Symbol]:
        if not outputs:
            raise Untraceable("a branch or a Python number that depends on a tensor's values")
        if name in ("clone", "_to_copy", "copy"):
            source = args[name == "copy"]
            return [cast(symbols[id(source)], span_of(source).dtype, span_of(outputs[0]).dtype)]
        if name == "index_put" and _fills_a_mask(*args):
            mask = symbols[id(args[1][0])]
            return [where(mask, symbols[id(args[2])].reshape(), symbols[id(args[0])])]
        if name in aten.MOVES:
            return [self._moved(func, name, args, options, symbols)]
        is_bitwise = name in aten.ON_CONDITIONS and outputs[0].dtype != torch.bool
        if name not in aten.RULES or is_bitwise:
            raise Untraceable(name)
        dtypes = [span_of(x).dtype for x in _tensors(args, options)]
        args, options = tree_map_only(torch.Tensor, lambda x: symbols[id(x)], (args, options))
        found = aten.RULES[name](*args, **options)
        first, *others = found if isinstance(found, tuple) else [found]
        return [in_its_dtype(first, name, dtypes, span_of(outputs[0]).dtype), *others]

    def _moved(
        self, func: Any, name: str, args: Any, options: Any, symbols: dict[int, Symbol]
    ) -> Symbol:
        data = _tensors(args[0]) + _tensors(args[1:])[-1:] * name.endswith(
            ("put", "copy", "scatter")
        )
        others = [x for x in _tensors(args, options) if all(x is not y for y in data)]
        if any(symbols[id(x)].source.varies for x in others):
            raise Untraceable(f"{name} at places that depend on the values")
        if name == "index_put" and any(args[3:]):
            raise Untraceable("index_put that accumulates")
        if name == "embedding" and any(index >= 0 for index in args[2:3]):
            raise Untraceable("an embedding with padding_idx")
        blank, args = (args[2], args[:2]) if name == "constant_pad_nd" and args[2:] else (0, args)

        def move(*indices: Any) -> Any:
            places = {
                id(x): torch.tensor(np.array(k, float)) for x, k in zip(data, indices, strict=True)
            }
            moved = tree_map_only(torch.Tensor, lambda x: places.get(id(x), x.cpu()), args)
            return _numbers(getattr(torch.ops.aten, name)(*moved, **options))

        return rearranged(move, [symbols[id(x)] for x in data], blank)


def _fills_a_mask(x: Any, indices: Any, value: Any, accumulates: bool = False) -> bool:
    """As `x[mask] = number` does."""
    masks = [k for k in indices if k is not None and (k.dtype, k.shape) == (torch.bool, x.shape)]
    return bool(masks) and value.numel() == 1 and not accumulates


@contextmanager
def watching(memory: Memory, f: Callable[..., Any], differentiated: bool) -> Iterator[None]:
    with _Guard(memory), _Recorder(memory, differentiated):
        yield


def made(values: Any, dtype: str, like: Any, learned: bool) -> torch.Tensor:
    """No leaf, so that the reference may write to it."""
    device = "cpu" if like.is_meta else like.device
    x = torch.tensor(values, dtype=getattr(torch, dtype), device=device)
    return x.requires_grad_().clone() if learned else x


@contextmanager
def plainly() -> Iterator[None]:
    """With gradients. Attention runs as its definition, since its kernels do not check shapes."""
    with torch.inference_mode(False), torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
        yield


def watched(x: torch.Tensor, memory: Memory) -> torch.Tensor:
    return x


def scattered(x: torch.Tensor) -> torch.Tensor:
    """The same values, with no two axes that could be merged."""
    backwards = range(x.ndim)[::-1]
    return torch.stack([x.permute(*backwards)] * 2, -1)[..., 0].permute(*backwards) if x.ndim else x


def call_module(module: Any, state: Any, arguments: Any, keywords: Any) -> Any:
    """Its other buffers are copied, since it may count its calls in one."""
    others = {path: x.clone() for path, x in module.named_buffers() if path not in state}
    return functional_call(module, others | state, arguments, keywords)


def is_differentiable(results: Sequence[torch.Tensor]) -> bool:
    pending, seen = [x.grad_fn for x in results], set()
    while pending:
        if (step := pending.pop()) is not None and step not in seen:
            if isinstance(step, BackwardCFunction):
                name = type(step).__name__.removesuffix("Backward")
                raise Untraceable(f"{name}, an autograd function with a backward pass of its own,")
            seen.add(step)
            pending += (earlier for earlier, _ in step.next_functions)
    return bool(seen)


ARRAY = torch.Tensor
