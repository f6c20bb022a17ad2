"""A whole training step as one compiled function: forward pass, gradient, clipping and optimizer.

It serves a built-in method that stacks, with a built-in network and Adam or AdamW, in float32 on a CPU, without
accumulation or callbacks. A trace keeps only tensor operations, so a user's code is never traced whole. A dense network
of under 200,000 weights is compiled unasked from 150,000 steps, unless `--patience` may end the run or the table is
very wide. That length is extrapolated from the time that compiling takes.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from shiftzoo.algorithms import GroupAlgorithm, SingleModelAlgorithm
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.errors import warn
from shiftzoo.core.pytree import leaves, tree_map
from shiftzoo.data.batch import Batch
from shiftzoo.data.tensor_rows import WideRows
from shiftzoo.models.hardware import can_compile, is_small_and_dense
from shiftzoo.models.precision import stop_compiling
from shiftzoo.optim import fused, traceable
from shiftzoo.training.forward import batch_of, forward_pass, parts_of
from shiftzoo.training.usual_step import is_built_in, why_class_cannot_stack, why_instance_cannot_stack

STEPS_TO_REPAY = 150_000
"""Compiling takes about 20 s, and then saves about 300 microseconds a step."""
Function = Callable[..., Sequence[Tensor]]


def can_compile_whole(algorithm: GroupAlgorithm) -> bool:
    """Whether the whole step may be traced. A trace keeps tensor operations alone, so it must have no other state."""
    config = algorithm.config
    if not is_built_in(algorithm) or why_class_cannot_stack(type(algorithm)) or why_instance_cannot_stack(algorithm):
        return False
    usual = config.gradient_accumulation_steps == 1 and config.precision == "fp32" and not config.distributed
    on_cpu = algorithm.device.type == "cpu" and can_compile(algorithm.device)
    return usual and on_cpu and not config.supplied.callbacks and traceable.can_trace(algorithm.steppers["model"])


def is_worth_compiling(algorithm: GroupAlgorithm) -> bool:
    """Whether to compile unasked."""
    is_long = algorithm.n_train_steps >= STEPS_TO_REPAY and not algorithm.config.patience
    is_narrow = not isinstance(algorithm.context.train.store, WideRows)  # compiling would multiply all the zeros
    return is_long and is_narrow and is_small_and_dense(algorithm) and can_compile_whole(algorithm)


class CompiledStep:
    """Takes the place of `algorithm.update`, on the algorithm's own weights, buffers and optimizer state.

    It is compiled for a full batch. An epoch's last batch, if it has another size, takes the plain step.
    """

    def __init__(self, algorithm: GroupAlgorithm) -> None:
        self.algorithm, self._stepper = cast(SingleModelAlgorithm, algorithm), algorithm.steppers["model"]
        stop_compiling(algorithm)
        self._weights = [parameter.detach() for parameter in self._stepper.parameters]
        self._n_rows: int | None = min(algorithm.config.batch_size, len(algorithm.context.train))
        self._function: Function | None = None
        self._t, self._rates = np.zeros((), np.int64), np.zeros(len(self._stepper.optimizer.param_groups))
        self._clock = [torch.from_numpy(self._t), torch.from_numpy(self._rates)]
        """Tensors that share the memory of those two arrays, which are much quicker to write to."""

    def update(self, batch: Batch) -> Results:
        """As `algorithm.update`, but the results hold only what the log needs."""
        algorithm, stepper = self.algorithm, self._stepper
        if len(batch.metadata) == self._n_rows and self._function is None:
            self._compile(batch)
        if len(batch.metadata) != self._n_rows or self._function is None:
            return algorithm.update(batch)
        algorithm._begin_batch(batch)
        self._t[()], self._rates[:] = algorithm.t, [group["lr"] for group in stepper.optimizer.param_groups]
        parts, *lists = self._inputs(batch)
        norm, *values = self._function(*leaves(parts), *itertools.chain(*lists))
        results = dict(zip(self._names, values, strict=True))
        algorithm._step.fault = stepper.fault_of(norm.item())
        if algorithm._step.fault is None:
            algorithm.step_schedulers(is_epoch=False)
        algorithm.update_log(results)
        algorithm._end_batch()
        return results

    def _inputs(self, batch: Batch) -> list[Any]:
        """The batch's parts, and then sequences of the run's own tensors, which plain steps and checkpoints share."""
        states = [fused.adam_state(self._stepper.optimizer, parameter) for parameter in self._stepper.parameters]
        return [parts_of(batch), self._weights, self.algorithm._state.current(), self._clock, *states]

    def _compile(self, batch: Batch) -> None:
        inputs = self._inputs(batch)
        try:
            self._function = compiled(self._traced(inputs), list(leaves(inputs)))
        except Exception as error:  # such as for want of Python's headers, or of a cache that can be written
            self._n_rows = None
            warn(
                f"The step could not be compiled ({first_line(error)}), so it runs as it is. To skip the attempt: "
                "--compile false."
            )

    def _traced(self, inputs: list[Any]) -> torch.fx.GraphModule:
        """The step as a graph over the leaves of `inputs`. The run is left as it was."""
        from torch.fx.experimental.proxy_tensor import make_fx

        algorithm, lender = self.algorithm, _Lender(self.algorithm)
        name_of: dict[Tensor, str] = {parameter: name for name, parameter in lender.named_parameters()}
        names = [name_of[parameter] for parameter in self._stepper.parameters]

        def step(*flat: Tensor) -> list[Tensor]:
            given = iter(flat)
            parts, weights, buffers, (algorithm._step.t, rates), *states = tree_map(lambda _: next(given), inputs)
            trained = [weight.detach().requires_grad_() for weight in weights]
            with algorithm._state.lent(buffers):
                results = torch.func.functional_call(lender, dict(zip(names, trained, strict=True)), (parts,))
            gradients = torch.autograd.grad(results["objective"], trained)
            self._names = list(results)
            norm = traceable.step(self._stepper, weights, gradients, states, rates)
            # A view of an input is slow to return.
            return [norm, *(result.detach().clone() for result in results.values())]

        t = algorithm.t
        try:
            return make_fx(step, tracing_mode="fake", _allow_non_fake_inputs=True)(*leaves(inputs))
        finally:
            algorithm.set_extra_state(t)


def compiled(graph: torch.fx.GraphModule, example: list[Any]) -> Function:
    """`graph` as machine code, which torch keeps in its cache on disk. Dropout draws what it would uncompiled."""
    import torch._inductor
    from torch._dynamo.utils import get_metrics_context

    options = {"cpp_wrapper": True, "fallback_random": True, "compile_threads": 1}
    with get_metrics_context():  # outside one, torch 2.7 cannot take the code from its cache
        return cast(Function, torch._inductor.compile(graph, example, options))


def first_line(error: Exception) -> str:
    """The start of a compiler's message, which can run to pages."""
    return str(error).strip().partition("\n")[0][:200]


class _Lender(nn.Module):
    """Gives `functional_call` a forward pass to call."""

    def __init__(self, algorithm: SingleModelAlgorithm) -> None:
        super().__init__()
        self.algorithm = algorithm

    def forward(self, parts: Any) -> Results:
        return forward_pass(self.algorithm, batch_of(parts), self.algorithm.t)
