"""What SAM and SAGM share: a second gradient, taken at other weights."""

import torch
from torch import Tensor

from shiftzoo.algorithms import Recipe, Results, SingleModelAlgorithm
from shiftzoo.algorithms.base.buffers import Buffers
from shiftzoo.algorithms.composition.wrapper import Layer, Wrapper
from shiftzoo.core.seeding import set_torch_state, torch_state
from shiftzoo.data.batch import Batch

Gradients = dict[torch.nn.Parameter, Tensor]


class PerturbedGradient(Wrapper, register=False):
    """Takes its base's gradient again at theta + epsilon, on the same batch with the same draws. Implement `epsilon`.

    The step starts from theta. Only the first pass changes buffers, such as BatchNorm's statistics.
    """

    layer = Layer.GRADIENT
    logged_fields = ["perturbed_objective"]

    inner: SingleModelAlgorithm

    def epsilon(self, gradients: Gradients) -> Gradients:
        """How far each parameter moves, given the `gradients` at theta."""
        raise NotImplementedError

    def gradient(self, at_theta: Tensor, perturbed: Tensor) -> Tensor:
        """What a parameter steps with, given its two gradients."""
        return perturbed

    @classmethod
    def why_cannot_wrap(cls, base: Recipe) -> str | None:
        single = issubclass(base.kind, SingleModelAlgorithm) and base.kind._update is SingleModelAlgorithm._update
        return None if single else "it needs a method that takes one step on one gradient"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.wrap(self.base)
        self.inner.after_backward = self._take_second_gradient
        self._state = Buffers(self.inner)

    def update(self, batch: Batch) -> Results:
        self._state_before, self._noise_before = self._state.copy(), torch_state(self.device)
        return super().update(batch)

    def _take_second_gradient(self, results: Results) -> None:
        gradients = {p: p.grad for p in self.inner.parameters() if p.grad is not None}
        theta = {p: p.detach().clone() for p in gradients}
        with torch.no_grad():
            for p, epsilon in self.epsilon(gradients).items():
                p.add_(epsilon)
                p.grad = None
        self.inner.draws.rewind()
        set_torch_state(self._noise_before, self.device)
        with self._state.lent(self._state_before):
            again = self.inner.process_batch(results["batch"]) | {"batch": results["batch"]}
            self.inner.backward(again)
        results["perturbed_objective"] = again["objective"]
        for p, values in theta.items():
            p.detach().copy_(values)
            p.grad = None if p.grad is None else self.gradient(gradients[p], p.grad)
