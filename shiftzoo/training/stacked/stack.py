"""The arithmetic of a stack: a step, an evaluation and a log, each for all the runs at once."""

import contextlib
import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shiftzoo.algorithms import SingleModelAlgorithm
from shiftzoo.algorithms.base.inference import evaluation_batches
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.pytree import tree_map
from shiftzoo.core.seeding import set_torch_state
from shiftzoo.data.batch import Batch
from shiftzoo.data.tensor_rows import TensorRows
from shiftzoo.evaluation.losses import CrossEntropy
from shiftzoo.optim.stacked import StackedOptimizer
from shiftzoo.predictors.base import State
from shiftzoo.training.forward import Parts, batch_of, forward_pass
from shiftzoo.training.split_evaluation import Columns
from shiftzoo.training.stacked.merging import Merged, NoValueChecks, Unstackable
from shiftzoo.training.stacked.noise import Noise
from shiftzoo.training.usual_step import is_built_in

ROWS_AT_ONCE = 4096
"""In an evaluation on a CPU, over all the runs: it bounds the memory, and keeps the work in the cache."""

STEPS_PER_CHECK = 23
"""Code that is not our own is checked against a run alone. A prime, so as not to fall in with a period of that code."""


class Stack:
    """Trains `runs` as one, by running the code of `stand_in` under `vmap`.

    `stand_in` is built like the first run, and is of no other use afterwards. The runs keep their own weights, buffers
    and schedules. Whatever a stack cannot do exactly as the runs would alone raises an exception.
    """

    def __init__(self, stand_in: SingleModelAlgorithm, runs: Sequence[SingleModelAlgorithm]) -> None:
        self.stand_in, self.runs = stand_in, runs
        self.t = 0
        self.refused = torch.zeros(len(runs), dtype=torch.bool, device=stand_in.device)
        """Runs that have met a step which they would skip alone. From there on their numbers mean nothing."""
        self._steppers = [run.steppers["model"] for run in runs]
        if len({(stepper.max_grad_norm, stepper.skip_grad_norm, stepper.interval) for stepper in self._steppers}) > 1:
            raise Unstackable("the runs differ in their clipping or their kind of schedule")
        self._switches: dict[int, set[int]] = defaultdict(set)
        """By step, the places of the runs that switch there."""
        for place, run in enumerate(runs):
            for name in run.resets_at:
                self._switches[getattr(run, name)].add(place)

        self.optimizer = StackedOptimizer([stepper.optimizer for stepper in self._steppers])
        trained = zip(map(id, stand_in.steppers["model"].parameters), self.optimizer.parameters, strict=True)
        self._merged = Merged(stand_in, runs, dict(trained))
        self.noise = stand_in.draws = Noise([run.config.seed for run in runs], stand_in.device)
        for layer in stand_in.modules():
            if type(layer) is nn.Dropout:
                vars(layer)["forward"] = functools.partial(self.noise.dropout, layer)
        stand_in.log.n_runs = len(runs)
        self._is_users_code = not is_built_in(stand_in)
        if not self._is_users_code:
            put_rows_last(stand_in)
        self._merged.note_python_state()

    def step(self, parts: Parts) -> None:
        """Take one optimizer step for every run, on batches that are stacked along a first axis."""
        for place in self._switches.get(self.t, ()):
            self._switch(place)
        # At first, then every so often, and at the last step, by when every penalty is on.
        last = self.stand_in.n_train_steps - 1
        checking = self._is_users_code and (self.t < STEPS_PER_CHECK or self.t % STEPS_PER_CHECK == 0 or self.t == last)
        checked = (self.t + self.t // STEPS_PER_CHECK) % len(self.runs)
        expected = self._alone(checked, parts) if checking else None

        self.stand_in.set_extra_state(self.t)
        results = self._mapped(lambda own: forward_pass(self.stand_in, batch_of(own), self.t), parts)
        if results["objective"].numel() != len(self.runs):
            raise Unstackable("its objective is not one number")
        gradients = torch.autograd.grad(results["objective"].sum(), self.optimizer.parameters)
        if expected is not None:
            self._merged.check_python_state()
            self._compare("objective", expected[:1], [results["objective"][checked]])
            self._compare("gradient", expected[1:], [gradient[checked] for gradient in gradients])
        stepper = self._steppers[0]
        norms = self.optimizer.step(gradients, stepper.max_grad_norm)
        self.refused |= ~(norms <= (stepper.skip_grad_norm or torch.finfo(norms.dtype).max))
        self.stand_in.update_log(results)
        self.t += 1
        if stepper.interval == "batch":
            for run in self.runs:
                run.step_schedulers(is_epoch=False)
            self.optimizer.read_rates()

    @torch.no_grad()
    def outputs_on(self, rows: TensorRows, *, logged: bool) -> Tensor:
        """Every run's outputs on `rows`, as runs x rows x outputs. With `logged`, they also go into the log."""
        stand_in, batches = self.stand_in, evaluation_batches(self.runs[0], rows)
        stand_in.set_extra_state(self.t)

        def evaluate(batch: Batch, _: Parts) -> Results:
            return forward_pass(stand_in, batch, None) if logged else {"y_pred": stand_in.predict(batch)}

        found: list[Tensor] = []
        for positions in batches:
            batch = rows.batch(positions).to(stand_in.device)
            at_once = max(1, ROWS_AT_ONCE * (1 if stand_in.device.type == "cpu" else 16) // len(positions))
            self.noise.evaluating = True
            results = self._mapped(functools.partial(evaluate, batch), {}, at_once)
            self.noise.evaluating = False
            if self._is_users_code and not found:
                self.runs[-1].set_extra_state(self.t)
                self._compare("prediction", [self.runs[-1].predict(batch)], [results["y_pred"][-1]])
            if logged:
                stand_in.update_log(results)
            found.append(results["y_pred"].cpu())
        outputs = torch.cat(found, 1)
        return outputs[:, torch.cat(list(batches)).argsort()] if stand_in.needs.whole_groups else outputs

    def take_log(self) -> list[Columns]:
        """Each run's row of the algorithm's log, which is then reset."""
        if self._is_users_code:
            self._merged.check_python_state()
        rows = self.stand_in.get_logs()
        self.stand_in.reset_log()
        return rows

    def state_dict(self) -> State:
        """The state that the runs' own checkpoints lack. Call `take_log` first, since the log is not saved."""
        optimizer = self.optimizer.state_dict()
        return {"t": self.t, "refused": self.refused, "optimizer": optimizer, "noise": self.noise.states}

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` gave. The runs' own state must have been loaded first."""
        self.t, self.noise.states = state["t"], state["noise"]
        self.refused.copy_(state["refused"])
        self.optimizer.load_state_dict(state["optimizer"])

    def _mapped(self, function: Callable[[Parts], Results], parts: Parts, at_once: int | None = None) -> Results:
        def one_run(values: list[Tensor], place: Tensor, own: Parts) -> Results:
            self._merged.lend(values)
            self.noise.place = place
            with NoValueChecks() if self._is_users_code else contextlib.nullcontext():
                results = function(own)
            self._merged.check_kept(values)
            return results

        versions = self._merged.versions()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            mapped = torch.func.vmap(one_run, chunk_size=at_once if at_once and at_once < len(self.runs) else None)
            results: Results = mapped(self._merged.values, self.noise.places, parts)
        if self._merged.versions() != versions:
            raise Unstackable("it changes a parameter or a hyperparameter in place")
        return results

    def _switch(self, place: int) -> None:
        run, stepper = self.runs[place], self._steppers[place]
        run.set_extra_state(self.t)
        n_resets = stepper.n_resets
        run.switch()
        if stepper.n_resets != n_resets:
            self.optimizer.reset(place)
        self.optimizer.read_rates()

    def _alone(self, place: int, parts: Parts) -> list[Tensor]:
        """One run's objective and gradients, without `vmap`."""
        run, batch = self.runs[place], batch_of(tree_map(lambda leaf: leaf[place], parts))
        run.set_extra_state(self.t)
        set_torch_state(self.noise.states[int(self.noise.places[place])], run.device)
        with run.side_pass():
            objective = forward_pass(run, batch, self.t)["objective"]
            return [objective, *torch.autograd.grad(objective, self._steppers[place].parameters)]

    def _compare(self, what: str, expected: list[Tensor], found: list[Tensor]) -> None:
        alone, stacked = (torch.cat([tensor.detach().flatten() for tensor in side]) for side in (expected, found))
        tolerance = 2e-3 if self.runs[0].config.precision == "fp32" else 0.1
        if alone.dtype == torch.float64:
            tolerance = 1e-8
        if alone.isfinite().all() and not (alone - stacked).norm() <= tolerance * (alone.norm() + 1e-3):
            raise Unstackable(f"under vmap it gives another {what}")


def put_rows_last(stand_in: SingleModelAlgorithm) -> None:
    """Give `stand_in` a cross-entropy and linear layers that keep rows on the last axis in memory, which is quicker.

    Only for built-in algorithms: a user's might call `view`, or use labels that torch's loss ignores.
    """
    if type(stand_in.loss) is CrossEntropy:
        stand_in.loss = _CrossEntropy()
    # A penalty on the features sends back a gradient in the usual layout, and mixing the two is slowest of all.
    if stand_in.needs.features or stand_in.device.type != "cpu":
        return
    for layer in stand_in.model.modules():
        if type(layer) is nn.Linear and layer.bias is not None:
            vars(layer)["forward"] = functools.partial(_linear, layer)


def _linear(layer: nn.Linear, x: Tensor) -> Tensor:
    if x.ndim != 2:
        return F.linear(x, layer.weight, layer.bias)
    return layer.weight.mm(x.T).add_(layer.bias.unsqueeze(1)).T


class _CrossEntropy(CrossEntropy):
    def rows(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        if y_true.is_floating_point():
            return super().rows(y_pred, y_true)
        return -y_pred.T.log_softmax(0).gather(0, y_true.unsqueeze(0)).squeeze(0)

    def mean(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        return self.rows(y_pred, y_true).mean()
