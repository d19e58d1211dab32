"""Records work on a CPU. As in a CUDA graph, a replay fills the tensors that the recording made.

So it runs none of the network's Python or autograd's bookkeeping, and need make no views.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Result = TypeVar("Result")

_MOST_BYTES = 2**28  # for all the sizes of batch
# The commonest operations. Under these names they take half as long to call as through `torch.ops`.
_FUNCTIONS = {"addmm", "mm", "bmm", "mul.Tensor", "sum.dim_IntList", "cat", "index_select"}
_FUNCTIONS |= {"eq.Tensor", "ge.Scalar", "_softmax", "_log_softmax", "_log_softmax_backward_data"}
_METHODS = {"add_.Tensor", "mul_.Tensor", "relu_", "random_.to"}


class Tape:
    name = "replay of the step"

    def __init__(self) -> None:
        self._bytes = 0

    def is_worth(self, size: int) -> bool:
        """A tape keeps all that a step makes, and in a large step the calls hardly count."""
        self._bytes += size
        return self._bytes <= _MOST_BYTES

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
        result, name = op(*args, **kwargs or {}), op.overloadpacket.__name__
        made = _new_storages(result, [args, kwargs])
        changes = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        if not (made or changes) or name in ("empty", "empty_like", "new_empty"):
            return result
        # These aliases keep their shapes, whatever is later done to the tensors' own.
        args, named = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        if (form := op.__name__.removesuffix(".default")) in _FUNCTIONS:
            call = partial(getattr(torch, name), *args, **named, out=result.detach())
        else:
            call = partial(getattr(Tensor, name) if form in _METHODS else op._op, *args, **named)
            call = partial(_refill, made, call) if made else call
        self.calls.append(call)
        return result


def _new_storages(result: Any, given: Any) -> dict[int, UntypedStorage]:
    """The memory that an operation has made, by the place of a result that lies in it."""
    known = {part.untyped_storage() for part in tree_leaves(given) if isinstance(part, Tensor)}
    made = {}
    for place, part in enumerate(result if isinstance(result, tuple | list) else [result]):
        if isinstance(part, Tensor) and (storage := part.untyped_storage()) not in known:
            known.add(storage)
            made[place] = storage
    return made


def _refill(made: dict[int, UntypedStorage], call: Callable[[], Any]) -> None:
    """Gives the recorded results, and so all their views, the new ones' memory."""
    result = call()
    for place, storage in made.items():
        new = result if isinstance(result, Tensor) else result[place]
        storage._swap_data_ptr_(new.untyped_storage())  # type: ignore[attr-defined]
