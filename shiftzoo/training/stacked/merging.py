"""Making one algorithm stand for many.

A stack runs the code of one extra algorithm, the stand-in. Wherever the runs differ in a number or a tensor, the
stand-in is handed all of them, one for each run. Wherever they differ in anything else, it gets an object that raises
an error when used. So no run is ever trained with another's value.
"""

import copy
import dataclasses
import random
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from shiftzoo.algorithms import SingleModelAlgorithm
from shiftzoo.core.errors import listing

Namespace = dict[str, Any]
"""An object's attributes, a module's parameters or buffers, or an algorithm's hyperparameters."""
_MODULE_ATTRIBUTES = set(vars(nn.Module()))
_HOOKS = [name for name in _MODULE_ATTRIBUTES if name.endswith(("forward_hooks", "backward_hooks", "pre_hooks"))]
_SET_BY_THE_STACK = {"log", "skips", "draws", "_step", "_state", "_frozen", "hparam_values"}
_PLAIN = (str, int, float, bytes, type(None), torch.device, torch.dtype, torch.Size, type, range)
_MISLEADING = {getattr(Tensor, name).__get__: name for name in ("requires_grad", "grad", "grad_fn", "is_leaf", "data")}


class Unstackable(Exception):
    """These runs cannot be trained as one stack. The message is a clause that says why."""


class _Differs:
    """Takes the place of a value that differs among the runs and is not a number. Any use raises Unstackable."""

    def __init__(self, name: str) -> None:
        object.__setattr__(self, "_name", name)

    def _refuse(self, *_: object) -> NoReturn:
        name = object.__getattribute__(self, "_name")  # a copy under way has none, and `self._name` would recurse
        raise Unstackable(f"it uses {name}, which differs from run to run")

    __getattr__ = __setattr__ = __bool__ = __call__ = __eq__ = __ne__ = __float__ = __index__ = _refuse
    __getitem__ = __hash__ = __iter__ = __len__ = __repr__ = _refuse


class NoValueChecks(TorchFunctionMode):
    """A context in which reading a tensor's `requires_grad`, `grad`, `data` and the like raises Unstackable.

    Under `vmap` a tensor says that it needs no gradient and has none, so code that asks would be misled in silence.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function in _MISLEADING:
            raise Unstackable(f"it reads a tensor's {_MISLEADING[function]}")
        return function(*args, **(kwargs or {}))


class Merged:
    """Stacks the parameters, buffers and numbers in which `runs` differ, to be lent to `stand_in` under `vmap`.

    `stacked` holds the runs' trained parameters, already stacked, by the id of the stand-in's parameter.
    """

    def __init__(
        self, stand_in: SingleModelAlgorithm, runs: Sequence[SingleModelAlgorithm], stacked: dict[int, Tensor]
    ) -> None:
        self._device, self._known = stand_in.device, dict(stacked)
        self._slots: list[tuple[Namespace, str]] = []
        self.values: list[Tensor] = []
        """Each with a first axis of runs."""
        self._own = {tensor.untyped_storage().data_ptr() for tensor in (*stand_in.parameters(), *stand_in.buffers())}
        self._modules = list(stand_in.modules())
        for module, *theirs in zip(self._modules, *(run.modules() for run in runs), strict=True):
            self._merge_module(module, theirs)
        self._merge(stand_in.hparam_values, [run.hparam_values for run in runs], list(stand_in.hparam_values))
        buffers = {id(module._buffers) for module in self._modules}
        lent = zip(self._slots, self.values, strict=True)
        self._constant = [tensor for (owner, _), tensor in lent if id(owner) not in buffers]

    def lend(self, values: Sequence[Tensor]) -> None:
        """Inside `vmap`, give the stand-in one run's share of `values`."""
        for (owner, name), value in zip(self._slots, values, strict=True):
            owner[name] = value

    def check_kept(self, values: Sequence[Tensor]) -> None:
        """Raise Unstackable if the stand-in has assigned to anything that `lend` gave it."""
        for (owner, name), value in zip(self._slots, values, strict=True):
            if owner[name] is not value:
                raise Unstackable(f"it assigns to {name} instead of using remember()")

    def note_python_state(self) -> None:
        """Take a snapshot of the stand-in's plain attributes and of the global generators."""
        self._noted = self._python_state()

    def check_python_state(self) -> None:
        """Raise Unstackable if that has changed, since the stand-in then keeps state outside its buffers."""
        now, then = self._python_state(), self._noted
        if changed := {key[1] for key in now | then if now.get(key) != then.get(key)}:
            raise Unstackable(f"it changes {listing(sorted(changed))}, which all the runs would share")

    def _python_state(self) -> dict[tuple[int, str], Any]:
        lent = {(id(owner), name) for owner, name in self._slots}
        attributes = {
            (id(module), name): _snapshot(vars(module)[name])
            for module in self._modules
            for name in _attributes(module)
            if (id(vars(module)), name) not in lent
        }
        return attributes | {
            (0, "Python's generator"): random.getstate(),
            (0, "NumPy's generator"): _snapshot(np.random.get_state()),
        }

    def versions(self) -> list[int]:
        """The in-place version counters of the lent tensors other than buffers, which change if one is written to."""
        return [value._version for value in self._constant]

    def _merge_module(self, module: nn.Module, theirs: Sequence[nn.Module]) -> None:
        for name in _HOOKS:
            own, *others = (list(vars(other)[name].values()) for other in (module, *theirs))
            if (own or any(others)) and not all(self._same(own, other) for other in others):
                raise Unstackable("its networks have hooks of their own")
        if any(type(other) is not type(module) or _attributes(other) != _attributes(module) for other in theirs):
            raise Unstackable("the runs' networks differ")
        for kind in ("_parameters", "_buffers"):
            for name, tensor in vars(module)[kind].items():
                if tensor is not None:
                    self._add(
                        vars(module)[kind], name, self._viewed(tensor, [vars(other)[kind][name] for other in theirs])
                    )
        self._merge(vars(module), list(map(vars, theirs)), _attributes(module))

    def _viewed(self, tensor: Tensor, theirs: Sequence[Tensor]) -> Tensor:
        """The runs' tensors stacked, each of them left as a view of its row."""
        if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
            raise Unstackable("its parameters have hooks")
        if id(tensor) not in self._known:
            self._known[id(tensor)] = torch.stack([other.detach() for other in theirs])
            for own, row in zip(theirs, self._known[id(tensor)], strict=True):
                own.data = row
        return self._known[id(tensor)]

    def _merge(self, owner: Namespace, theirs: Sequence[Namespace], names: Iterable[str]) -> None:
        for name in names:
            values = [other[name] for other in theirs]
            if all(self._same(owner[name], value) for value in values):
                continue
            if all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
                exact = all(isinstance(value, int) for value in values)
                dtype = torch.int64 if exact else torch.get_default_dtype()
                self._add(owner, name, torch.tensor(values, dtype=dtype, device=self._device))
            elif type(owner[name]) is Tensor and not self._is_state(owner[name]):
                self._add(owner, name, torch.stack(values))
            else:
                owner[name] = self._guarded(owner[name], values, name)

    def _guarded(self, own: Any, theirs: Sequence[Any], name: str) -> Any:
        """Settings and the context stay readable, but for the fields that differ."""
        if not dataclasses.is_dataclass(own) or any(type(other) is not type(own) for other in theirs):
            return _Differs(name)
        guarded = copy.copy(own)
        for field, value in vars(own).items():
            values = [vars(other).get(field) for other in theirs]
            if not all(self._same(value, other) for other in values):
                vars(guarded)[field] = self._guarded(value, values, f"{name}.{field}")
        return guarded

    def _add(self, owner: Namespace, name: str, stacked: Tensor) -> None:
        self._slots.append((owner, name))
        self.values.append(stacked)

    def _is_state(self, tensor: Tensor) -> bool:
        return tensor.requires_grad or tensor.untyped_storage().data_ptr() in self._own

    def _same(self, a: Any, b: Any, depth: int = 0) -> bool:
        """Whether `a` can safely stand for `b`. If in doubt, it cannot."""
        if a is b:
            return True
        if type(a) is not type(b) or depth > 6 or isinstance(a, nn.Module | torch.optim.Optimizer):
            return False
        if isinstance(a, _PLAIN):
            return bool(a == b)
        if isinstance(a, Tensor):
            return not self._is_state(a) and a.dtype == b.dtype and torch.equal(a, b)
        if isinstance(a, np.ndarray | np.generic):
            return bool(np.array_equal(a, b))
        if isinstance(a, list | tuple):
            return len(a) == len(b) and all(self._same(*pair, depth + 1) for pair in zip(a, b, strict=True))
        if isinstance(a, dict):
            return list(a) == list(b) and all(self._same(a[key], b[key], depth + 1) for key in a)
        if isinstance(a, types.MethodType):
            return a.__func__ is b.__func__ and any(a.__self__ is module for module in self._modules)
        if isinstance(a, types.FunctionType):
            return a.__code__ is b.__code__ and not (a.__closure__ or a.__defaults__ or a.__kwdefaults__)
        # Other libraries' objects may hold more than their attributes show.
        ours = dataclasses.is_dataclass(a) or type(a).__module__.startswith("shiftzoo.")
        return ours and hasattr(a, "__dict__") and self._same(vars(a), vars(b), depth + 1)


def _attributes(module: nn.Module) -> list[str]:
    passed_over = _MODULE_ATTRIBUTES | (_SET_BY_THE_STACK if isinstance(module, SingleModelAlgorithm) else set())
    return sorted(vars(module).keys() - passed_over)


def _snapshot(value: Any) -> Any:
    kind = type(value)
    if issubclass(kind, dict):
        return [(key, _snapshot(item)) for key, item in value.items()]
    if issubclass(kind, list | tuple | set):
        return list(map(_snapshot, value))
    if issubclass(kind, Tensor):
        return id(value), value._version
    if kind is np.ndarray:
        return value.tobytes()
    return repr(value) if issubclass(kind, _PLAIN) else id(value)
