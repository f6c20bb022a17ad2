from functools import partial

import torch
from torch import Tensor

from shiftzoo.algorithms import GroupAlgorithm, LogUniform, Needs, Recipe, Results, SingleModelAlgorithm, Stage, hparam
from shiftzoo.algorithms.base.inference import applied
from shiftzoo.algorithms.base.needs import PLAIN_SAMPLER
from shiftzoo.algorithms.discovery.inferred_groups import InferredGroups
from shiftzoo.core.errors import warn
from shiftzoo.core.groups import group_mean
from shiftzoo.core.randomness import stream
from shiftzoo.data.tensor_rows import TensorRows


class _Twins(SingleModelAlgorithm):
    """XRM's first stage. `model` learns from the training rows `owned_by_main`, and `twin` from the others.

    `labels` holds each training row's working label.
    """

    logged_fields = ["flipped_share"]

    owned_by_main: Tensor
    labels: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        self.twin = self.context.new_model()
        self.register_buffer("owned_by_main", self.draws.uniform("owned_by_main", len(self.context.train)) < 0.5)
        self.register_buffer("labels", self.context.train.y.clone())

    def objective(self, results: Results) -> Tensor:
        if not self.training:
            return self.mean_loss(results)
        rows, n_classes = self.context.train.positions(results["batch"].ids), self.context.n_outputs
        main, twin = results["y_pred"], self.twin(results["batch"].x)
        owned, labels = self.owned_by_main[rows].unsqueeze(1), self.labels[rows]
        held_in_logits = torch.where(owned, main, twin)
        by_class, _ = group_mean(self.loss.rows(held_in_logits, labels), labels, n_classes)

        held_out_logits = torch.where(owned, twin, main).detach()
        confidence, predicted = held_out_logits.softmax(1).max(1)
        flip = self.draws.uniform("uniform", len(rows)) < (confidence * n_classes - 1) / (n_classes - 1)
        self.labels[rows] = torch.where(flip, predicted, labels)
        results["flipped_share"] = (self.labels[rows] != results["y_true"]).to(confidence).mean()
        return by_class.sum()

    def environments(self, rows: TensorRows) -> Tensor:
        """For each row, 1 if either twin misses its true label, and otherwise 0."""
        main, twin = (applied(network, rows, self).argmax(1) != rows.y for network in (self.model, self.twin))
        environments: Tensor = (main | twin).long()
        return environments


class XRM(InferredGroups):
    """Cross-risk minimization: twins echo each other's confident mistakes, and the rows that they miss form a group.

    Each twin holds in a random half of the training rows. With C classes, on each batch

        the twins minimize  the sum over classes of the mean loss of the held-in twin, against the working labels
        a working label flips to the held-out twin's class with probability (p C - 1) / (C - 1)

    where p is that twin's probability of the class. In the end a row is in environment 1 if either twin misses its
    true label. A new model then trains on class x environment, by groupDRO unless this is `--infer_groups xrm` for
    another algorithm. Of `n_settings` pairs of twins, the one that flips most labels wins; one that leaves a class
    out of an environment scores 0.

    Differences: the twins are the run's network, where the authors' are linear heads on pretrained features. Their
    batch size is not searched.

    Logs: `flipped_share` is the share of rows whose label it has changed. `found_groups.csv` has each training and
    validation row's `environment` and `inferred_group`, and `found_environments.csv` describes each environment.

    Paper: Discovering environments with XRM, https://arxiv.org/abs/2309.16748
    """

    paper = "Pezeshki et al. 2024"
    needs = Needs(classification=True)
    crossed_with_label = True

    twin_lr = hparam(1.0, "the twins' learning rate", valid="[0, inf)", unit="lr")
    n_settings = hparam(1, "pairs of twins; after the first, each draws a rate and a weight decay", valid="[1, 100]")

    best_score: Tensor

    def stages(self) -> list[Stage]:
        """Pairs of twins share the steps of the reference model."""
        reference, final = super().stages()
        self.register_buffer("best_score", torch.tensor(-1.0))
        lengths = [(reference.steps + i) // self.n_settings for i in range(self.n_settings)]
        stages = [Stage("twins", lengths[0], partial(self._twins, 0))]
        for i in range(1, self.n_settings):
            stages.append(Stage(f"twins {i + 1}", lengths[i], partial(self._twins, i), self._keep_if_best))
        return [*stages, final]

    def _twins(self, setting: int, n_steps: int) -> GroupAlgorithm:
        rng = stream(self.config.seed, "XRM", setting)
        drawn = {"lr": self.twin_lr * LogUniform(0.1, 10).draw(rng), "weight_decay": LogUniform(1e-6, 1e-3).draw(rng)}
        model, settings = (self.context.new_model(), drawn) if setting else (self.model, {"lr": self.twin_lr})
        return self.build(Recipe(_Twins), model, n_steps, None, **PLAIN_SAMPLER, **settings)

    def _keep_if_best(self) -> None:
        """Keep the environments of the twins that have just finished, if they are the best so far."""
        twins, y = self.inner, self.context.train.y
        assert isinstance(twins, _Twins)
        found = [twins.environments(rows) for rows in self.known.values()]
        every_class_in_both = len((2 * y + found[0]).unique()) == 2 * len(y.unique())
        score = (twins.labels.cpu() != y).float().mean().item() if every_class_in_both else 0.0
        if score > self.best_score:
            self.best_score.fill_(score)
            self.environment.copy_(torch.cat(found))

    def infer(self) -> Tensor:
        """The environments that the best pair of twins found."""
        self._keep_if_best()
        if self.best_score == 0:
            warn("XRM's twins flipped no label, or left a class out of an environment. Try n_settings=3.")
        return self.environment
