import torch

from shiftzoo.algorithms import GroupAlgorithm, LogUniform, Recipe, hparam
from shiftzoo.algorithms.base.buffers import Buffers
from shiftzoo.algorithms.base.inference import live_batch_norms, update_statistics
from shiftzoo.algorithms.composition.wrapper import Layer, Wrapper
from shiftzoo.data.batch import Batch
from shiftzoo.optim.averaging import averageable, lora_layers


class MovingAverage(Wrapper, register=False):
    """Predicts with a second copy of the algorithm, whose weights follow those being trained.

    The copy's BatchNorm statistics come from its own passes over the training batches.
    """

    needs_one_model = True

    def __post_init__(self) -> None:
        super().__post_init__()
        recipe = self.trained_by()
        self.wrap(recipe)
        self.averaged = self.build(recipe.core, self.context.new_model(), self.n_train_steps).requires_grad_(False)
        self.averaged.load_state_dict(self.trained.state_dict())
        self.model = self.averaged.model
        self._norms = live_batch_norms(self.model)
        self._averages = [p.detach() for p in self.averaged.parameters()]
        self._latest = None if lora_layers(self.trained) else averageable(self.trained)
        # The algorithm's own buffers, such as groupDRO's weights, are copied rather than averaged.
        self._copied_buffers = Buffers(self.averaged, without=self.model)
        self._trained_buffers = Buffers(self.trained, without=self.trained.model)

    def trained_by(self) -> Recipe:
        """The algorithm whose weights are averaged."""
        return self.base

    def share_of_latest(self) -> float:
        """How far the average moves toward the weights after step number `t`."""
        raise NotImplementedError

    @property
    def trained(self) -> GroupAlgorithm:
        """The algorithm that holds the weights being trained, inside any wrapper such as SAM."""
        trained = self.inner
        while isinstance(trained, Wrapper):
            trained = trained.inner
        return trained

    def after_batch(self, batch: Batch, stepped: bool) -> None:
        if stepped:
            torch._foreach_lerp_(self._averages, self._latest or averageable(self.trained), self.share_of_latest())
            self._copied_buffers.put(self._trained_buffers.copy())
            self.averaged.set_extra_state(self.trained.get_extra_state())
            if self._norms:
                update_statistics(self.averaged, self._norms, batch)

    @property
    def predicting(self) -> GroupAlgorithm:
        return self.averaged


class EMA(MovingAverage):
    """Predict with an exponential moving average of the weights.

    With theta the weights after step t, and H = `horizon`,

        average = average + (theta - average) / min(t, H)

    So a decay of 0.99 is a horizon of 100. For the first H steps it is the plain mean, and the random start leaves no
    trace.

    Paper: Acceleration of Stochastic Approximation by Averaging, https://doi.org/10.1137/0330046
    """

    paper = "Polyak and Juditsky 1992"
    layer = Layer.AVERAGE

    horizon = hparam(250, "steps that it remembers", valid="[1, inf)", search=LogUniform(10, 1000), unit="steps")

    def share_of_latest(self) -> float:
        return 1 / min(self.horizon, self.t)
