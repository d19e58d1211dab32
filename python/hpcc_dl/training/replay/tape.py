"""Records work on a CPU. As in a CUDA graph, a replay writes to the memory that the recording did.

So it runs no Python of the network's or autograd's, allocates little, and need make no views.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Result = TypeVar("Result")

_WITHOUT_WORK = {"_unsafe_view", "empty", "empty_like", "new_empty"}
# The commonest operations. Under these names they take half as long to call as through `torch.ops`.
_FUNCTIONS = {"addmm", "mm", "mul", "sum", "cat", "index_select", "argmax", "eq", "ge"}
_FUNCTIONS |= {"_softmax", "_log_softmax", "_log_softmax_backward_data"}
_METHODS = {"add_", "mul_", "relu_", "random_"}


class Tape:
    name = "replay of the step"

    def warming_up(self) -> AbstractContextManager[None]:
        return nullcontext()

    def record(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        with _Recording() as recording:
            result = work()

        def replay() -> None:
            with torch._C._AutoDispatchBelowADInplaceOrView():
                for call in recording.calls:
                    call()

        return replay, result


class _Recording(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], object]] = []

    def __torch_dispatch__(
        self, op: Any, _: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = op(*args, **kwargs or {})
        name = op.overloadpacket.__name__
        if not (op.is_view or Tag.inplace_view in op.tags or name in _WITHOUT_WORK):
            # These aliases keep their shapes, whatever is later done to the tensors' own.
            given = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, tree_leaves(result)))
            self.calls.append(_repetition(op, *given))
        return result


def _repetition(op: Any, args: Any, kwargs: dict[str, Any], made: list[Any]) -> Callable[[], Any]:
    """A call that does the operation again, and leaves its results in the tensors that it made."""
    name = op.overloadpacket.__name__
    if op._schema.is_mutable and all(part.alias_info for part in op._schema.returns):
        return partial(getattr(Tensor, name) if name in _METHODS else op._op, *args, **kwargs)
    if name in _FUNCTIONS:
        return partial(getattr(torch, name), *args, **kwargs, out=made[0])
    if name in ("_to_copy", "clone"):
        return partial(made[0].copy_, args[0])
    writer, names = _writer(op)
    if len(names) == len(made) and all(isinstance(part, Tensor) for part in made):
        return partial(writer._op, *args, **kwargs, **dict(zip(names, made, strict=True)))
    return partial(_copy, made, partial(op._op, *args, **kwargs))


@cache
def _writer(op: Any) -> tuple[Any, list[str]]:
    """The form of an operation that writes to given tensors, if it has one, and their names."""
    wanted = [(argument.name, argument.type) for argument in op._schema.arguments]
    for form in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        arguments = form._schema.arguments
        names = [a.name for a in arguments if a.is_out and a.type == torch.TensorType.get()]
        if names and [(a.name, a.type) for a in arguments if a.name not in names] == wanted:
            return form, names
    return op, []


def _copy(made: list[Any], call: Callable[[], Any]) -> None:
    result = call()
    for old, new in zip(made, [result] if isinstance(result, Tensor) else result, strict=True):
        if old is not None:
            old.copy_(new)
