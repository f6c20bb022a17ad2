import dataclasses

import torch
from torch import Tensor

from shiftzoo.algorithms import GroupAlgorithm, Needs, Recipe, SingleModelAlgorithm, Stage, StagedAlgorithm, hparam
from shiftzoo.algorithms.erm import ERM
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.errors import UserError
from shiftzoo.core.randomness import stream
from shiftzoo.data.loader import TrainLoader
from shiftzoo.models.surgery import add_dropout


class _Student(SingleModelAlgorithm):
    """A student's stage. The `y` of its unlabeled rows holds the teacher's probabilities."""

    needs = Needs(unlabeled="required", views="strong")
    logged_fields = ["classification_loss", "consistency_loss"]

    soft_labels = hparam(False, "as NoisyStudent's")

    def objective(self, results: Results) -> Tensor:
        loss = results["classification_loss"] = self.mean_loss(results)
        if "unlabeled_y_pred" not in results:
            return loss
        probabilities = results["batch"].unlabeled.y
        labels = probabilities if self.soft_labels else probabilities.argmax(1)
        consistency = results["consistency_loss"] = self.loss.mean(results["unlabeled_y_pred"], labels)
        return loss + consistency


class NoisyStudent(StagedAlgorithm):
    """A teacher labels the unlabeled rows, and a new, noisier student learns from those too.

    The teacher is trained by ERM, or comes from `teacher_model_path`, and labels a weak view of each unlabeled row u_i
    once. The student f has `dropout` before its classifier, and minimizes

        loss + mean_i CE(f(strong view of u_i), the teacher's label for u_i)

    That label is a class, or with `soft_labels` the probabilities. Each of the `rounds` students teaches the next. All
    the stages are equally long.

    Differences: as in WILDS, and unlike the paper, there is no confidence filter, class balancing, stochastic depth
    or larger student. WILDS needs a separate run for the teacher and for each round.

    Logs: `consistency_loss` is the unlabeled rows' loss.

    Paper: Self-training with Noisy Student improves ImageNet classification, https://arxiv.org/abs/1911.04252
    """

    paper = "Xie et al. 2020"
    needs = Needs(classification=True, unlabeled="required", views="strong", augments_images=True)
    defaults = {"scheduler": "FixMatchLR"}

    dropout = hparam(0.5, "the student's dropout", valid="[0, 1)", aliases=("noisystudent_dropout_rate",))
    soft_labels = hparam(False, "teach probabilities rather than classes", aliases=("soft_pseudolabels",))
    rounds = hparam(1, "students", valid="[1, 100]")
    teacher_model_path = hparam("", "a run's folder or checkpoint to take the teacher from")

    taught: Tensor
    """The latest teacher's probabilities, as unlabeled rows x classes."""

    def stages(self) -> list[Stage]:
        if self.context.unlabeled is None:
            raise UserError("NoisyStudent needs unlabeled rows. Set context.unlabeled.")
        self._unlabeled = self.context.unlabeled
        self.register_buffer("taught", torch.zeros(len(self._unlabeled), self.context.n_outputs))
        n_stages = self.rounds + (not self.teacher_model_path)
        lengths = [(self.n_train_steps + i) // n_stages for i in range(n_stages)]
        students = [
            Stage(f"student {i + 1}", n, self._student, self._teach) for i, n in enumerate(lengths[-self.rounds :])
        ]
        if self.teacher_model_path:
            self.model = self.context.new_model(self.teacher_model_path)
            return students
        return [Stage("teacher", lengths[0], lambda n_steps: self.build(Recipe(ERM), self.model, n_steps)), *students]

    @torch.no_grad()
    def _teach(self) -> None:
        """Fill `taught` with the predictions of the model that has just been trained or loaded."""
        rng, views = stream(self.config.seed, "teacher"), self.context.views
        # Shuffled, since a table's weak view borrows values from the other rows of a batch.
        for rows in torch.from_numpy(rng.permutation(len(self._unlabeled))).split(self.config.eval_batch_size):
            batch = self._unlabeled.batch(rows)
            batch = batch.replace(x=views.weak(batch.x, rng)) if views else batch
            self.taught[rows] = self.model.eval()(batch.to(self.device).x).softmax(1).to(self.taught.device)

    def _student(self, n_steps: int) -> GroupAlgorithm:
        model = self.context.new_model()
        add_dropout(model.featurizer, self.dropout)
        return self.build(Recipe(_Student, {"soft_labels": self.soft_labels}), model, n_steps)

    def train_loader(self) -> TrainLoader:
        """The current stage's batches. A student's unlabeled rows have the teacher's probabilities as their `y`."""
        loader = super().train_loader()
        if loader.unlabeled is None:
            return loader
        rows = dataclasses.replace(self._unlabeled, y=self.taught.cpu())
        return dataclasses.replace(loader, unlabeled=dataclasses.replace(loader.unlabeled, rows=rows))
