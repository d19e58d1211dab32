"""Watches a step as it runs, for anything that a replay would get wrong."""

from collections.abc import Sequence
from numbers import Number
from typing import Any, Self

import torch
from torch import Tag, Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_aten = torch.ops.aten
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)
_KNOWN_AS = {"_local_scalar_dense": "item", "lift_fresh": "tensor", "_to_copy": "to"}
_READ = "reads a tensor's values on the host"


class Watch(TorchDispatchMode):
    """It sees each operation, those of the backward pass too."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.obstacle = ""  # the first, in words for the user
        self.trace: list[object] = []  # equal for two steps if one could stand for the other
        self.size = 0  # the bytes of all the tensors that it made
        self._device, self._made = device, set[int]()
        self._reads = _Reads(self)

    def __enter__(self) -> Self:
        self._reads.__enter__()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._reads.__exit__(*error)

    def __torch_dispatch__(
        self, op: Any, _: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result, given = op(*args, **kwargs or {}), tree_leaves([args, kwargs])
        made = [part for part in tree_leaves(result) if isinstance(part, Tensor)]
        if fault := self._fault(op, given, made):
            self.refuse(fault, op.overloadpacket.__name__)
        if op.overloadpacket is _aten.lift_fresh:  # a Python number, on its way to an operation
            self.trace.append(made[0].tolist() if made[0].is_cpu else None)
        else:
            self.trace.append((op, *map(self._described, given)))
        if op.overloadpacket is _aten.lift_fresh or not (op.is_view or op._schema.is_mutable):
            self._made.update(map(_address, made))
            self.size += sum(part.numel() * part.element_size() for part in made)
        return result

    def is_on_device(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.device.type == self._device.type

    def refuse(self, fault: str, name: str) -> None:
        self.obstacle = self.obstacle or f"The step {fault}, in {_KNOWN_AS.get(name, name)}."

    def _fault(self, op: Any, given: list[Any], made: list[Tensor]) -> str:
        tensors = [value for value in given if isinstance(value, Tensor)]
        # Whether it takes anything that is on the device, and whether it gives any such thing.
        takes, gives = (any(map(self.is_on_device, group)) for group in (tensors, made))
        if takes and (Tag.data_dependent_output in op.tags or (made and not gives)):
            return _READ
        if op.overloadpacket in _INDEXING:
            is_dynamic = any(index.dtype == torch.bool for index in tensors[1:])
        else:
            is_dynamic = Tag.dynamic_output_shape in op.tags
        if takes and is_dynamic:
            return "makes a tensor whose shape depends on the data"
        is_copy = op.overloadpacket in (_aten._to_copy, _aten.copy_)
        arrives = any(not self.is_on_device(t) and (is_copy or t.numel() > 1) for t in tensors)
        if gives and (arrives or op.overloadpacket is _aten.lift_fresh):
            return "makes a tensor from the host's data"
        if Tag.nondeterministic_seeded in op.tags and not gives:
            return "draws random numbers on the host"
        if any(isinstance(value, torch.Generator) for value in given):
            return "draws from a random generator of its own"
        if op._schema.is_mutable and made and not gives and _address(made[0]) not in self._made:
            return "changes a tensor on the host"
        return ""

    def _described(self, value: object) -> object:
        """A tensor from before the step must be the very same one each time."""
        if not isinstance(value, Tensor):  # cuDNN is handed a storage, which would print it all
            return repr(value) if isinstance(value, Number | str | torch.dtype) else type(value)
        is_new = _address(value) in self._made
        return value.shape, value.dtype, None if is_new else _address(value), value.storage_offset()


class _Reads(TorchFunctionMode):
    """On a CPU these need no operation, so `Watch` would miss them."""

    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch = watch

    def __torch_function__(
        self, call: Any, _: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if call in (Tensor.numpy, Tensor.tolist, Tensor.__array__) and self._watch.is_on_device(
            args[0]
        ):
            self._watch.refuse(_READ, call.__name__)
        return call(*args, **kwargs or {})


def _address(tensor: Tensor) -> int:
    return 0 if tensor.layout != torch.strided else tensor.untyped_storage().data_ptr()
