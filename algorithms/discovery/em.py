from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from shiftzoo.algorithms import Choice, Needs, Stage, hparam
from shiftzoo.algorithms.base.inference import applied
from shiftzoo.algorithms.discovery.inferred_groups import InferredGroups
from shiftzoo.algorithms.group_algorithm import Tables
from shiftzoo.core.errors import UserError
from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import LABEL
from shiftzoo.data.encoding.mixture import Iteration, Mixture, iterate
from shiftzoo.data.tensor_rows import TensorRows
from shiftzoo.models.networks import FlattenInputs
from shiftzoo.models.surgery import require_separable

MOST_CELLS = 500_000_000
_PARAMETERS = ("weights", "means", "variances")


class EM(InferredGroups):
    """Find hidden domains as the components of a Gaussian mixture, and train on those.

    K diagonal Gaussians are fitted to the training rows' inputs, or to the features of a model that ERM has trained
    briefly. Truncated EM maximizes the free energy

        mean_i log sum over the S likeliest components k of row i of weight_k N(x_i | mean_k, variance_k)

    where K is `n_components` and S is `n_kept`. Missing values are marginalized. Of `n_starts` fits, that with the
    highest free energy on the training rows wins; other rows get E-steps only. A row's environment is its likeliest
    component. A new model then trains on class x environment, by groupDRO unless this is `--infer_groups em` for
    another algorithm.

    Differences: the E-step looks at every component to find the best, so truncating sharpens the groups but saves no
    time. An M-step that lowers the free energy is rolled back, and ends the fit.

    Logs: `found_groups.csv` has each training and validation row's `environment` and `inferred_group`, and
    `found_environments.csv` describes each environment. `found_free_energy.csv` has a row's mean free energy for each
    split and iteration.

    Paper: k-means as a variational EM approximation of Gaussian mixture models, https://arxiv.org/abs/1704.04812
    """

    paper = "Lücke and Forster 2019"
    crossed_with_label = True
    waits_for_training = True

    space = hparam("inputs", "what the mixture models", valid=("inputs", "features"))
    first_stage_fraction = hparam(0.1, "ERM's share of the steps", valid="(0, 1)", only_if={"space": "features"})
    n_components = hparam(2, "K, the number of environments", valid="[2, 1000]", search=Choice(2, 3, 4, 6))
    n_kept = hparam(2, "S, the components that a row keeps; at most K count", valid="[1, 1000]")
    per_class = hparam(False, "fit a mixture to each class")
    variance_floor = hparam(0.1, "the least variance, as a share of the columns' mean variance", valid="(0, inf)")
    n_starts = hparam(5, "fits from different starts", valid="[1, 1000]")
    n_iterations = hparam(100, "the most M-steps in a fit", valid="[0, inf)")
    tolerance = hparam(1e-3, "a fit ends when the free energy gains less", valid="[0, inf)")

    @classmethod
    def needs_with(cls, hparams: Mapping[str, Any]) -> Needs:
        return Needs(classification=hparams["per_class"], features=hparams["space"] == "features")

    @classmethod
    def lengths(cls, hparams: Mapping[str, Any], n_steps: int) -> tuple[int, int]:
        return super().lengths(hparams, n_steps) if hparams["space"] == "features" else (0, n_steps)

    @property
    def n_environments(self) -> int:  # type: ignore[override]
        return self.n_components

    def stages(self) -> list[Stage]:
        stages = super().stages()
        x = self.context.real_inputs()
        if self.space == "features":
            require_separable(self.model, "EM with space=features")
            self.encoder = self.context.new_model().featurizer.requires_grad_(False)
        elif x is None or x.numel() * sum(map(len, self.known.values())) > MOST_CELLS:
            raise UserError("These inputs are not real numbers, or too many for EM. Use --hparams EM.space=features.")
        width = self.model.d_features if x is None or self.space == "features" else x.numel()
        shape = self.context.n_outputs if self.per_class else 1, self.n_components
        self._fits: dict[str, Any] = {name: torch.zeros(*shape, width, dtype=torch.float64) for name in _PARAMETERS}
        self._fits |= {"weights": torch.zeros(shape, dtype=torch.float64), "table": {}}
        return stages

    def points(self, rows: TensorRows) -> Tensor:
        """The mixture's data, as rows x columns: the features, or the flat inputs with NaN where one is missing."""
        if self.space == "features":
            return applied(self.encoder, rows, self)
        x = torch.cat([FlattenInputs()(batch.x) for batch in rows.batches(self.config.eval_batch_size)])
        for column, flag in self.context.missing_flags.items():
            x[x[:, flag] > 0, column], x[:, flag] = torch.nan, torch.nan
        return x

    def infer(self) -> Tensor:
        """Fit the mixtures to the training rows, and give the likeliest component of each row of `known`."""
        if self.space == "features":
            self.encoder.load_state_dict(self.model.featurizer.state_dict())
        points = {split: self.points(rows) for split, rows in self.known.items()}
        found = {split: torch.zeros(len(x), dtype=torch.long) for split, x in points.items()}
        variance = (points["train"] - points["train"].nanmean(0)).square().nanmean(0).nanmean().item()
        for part in range(len(self._fits["weights"])):
            members = {split: self._members(rows, part) for split, rows in self.known.items()}
            if not members["train"].any():
                continue
            history = self._best_fit(points["train"][members["train"]], self.variance_floor * (variance or 1), part)
            for name in _PARAMETERS:
                self._fits[name][part] = getattr(history[-1].mixture, name)
            for split in points:
                x = points[split][members[split]]
                if not len(x):
                    continue
                found[split][members[split]] = history[-1].mixture.components(x)
                for number, state in enumerate(history):
                    energy = state.free_energy if split == "train" else state.mixture.free_energy(x)
                    self._add_line(self._fits["table"], part, number, split, len(x), energy, state.rolled_back)
        return torch.cat(list(found.values()))

    def _best_fit(self, x: Tensor, floor: float, part: int) -> list[Iteration]:
        """The iterations of the best of `n_starts` fits to `x`, with no variance below `floor`."""

        def fit(start: int) -> list[Iteration]:
            first = Mixture.start(x, self.n_components, self.n_kept, floor, stream(self.config.seed, "EM", part, start))
            return list(iterate(first, x, floor, self.n_iterations, self.tolerance))

        # Rounded, since fits that differ only in the order of their components must not be chosen by their last bits.
        return max(map(fit, range(self.n_starts)), key=lambda history: round(history[-1].free_energy, 6))

    def _members(self, rows: TensorRows, part: int) -> Tensor:
        """A mask of the rows that mixture number `part` models: that class's with `per_class`, and otherwise all."""
        members: Tensor = rows.y == part if self.per_class else torch.ones(len(rows), dtype=torch.bool)
        return members

    def _add_line(
        self, table: dict[str, Any], part: int, number: int, split: str, n_rows: int, energy: float, rolled_back: bool
    ) -> None:
        """Append one line to `table`, which holds the columns of the table `free_energy`."""
        line = {"iteration": number, "split": split, "rows": n_rows, "free_energy": energy, "rolled_back": rolled_back}
        of_class = {"class": self.context.fields[LABEL][part]} if self.per_class else {}
        for name, value in (of_class | line).items():
            table.setdefault(name, []).append(value)

    def findings(self) -> Tables:
        """Adds the table `free_energy`, with a line for each iteration and split."""
        return super().findings() | {"free_energy": self._fits["table"]}

    def findings_on(self, split: str, rows: TensorRows) -> Tables:
        """Adds the fitted mixtures' free energy on `rows`, as lines of the table `free_energy`."""
        points, lines = self.points(rows), self._fits["table"]
        last = dict(zip(lines.get("class", [None] * len(lines["iteration"])), lines["iteration"], strict=True))
        table: dict[str, list[Any]] = {}
        for part, weights in enumerate(self._fits["weights"]):
            x = points[self._members(rows, part)]
            if weights.any() and len(x):
                mixture = Mixture(**{name: self._fits[name][part] for name in _PARAMETERS}, n_kept=self.n_kept)
                number = last[self.context.fields[LABEL][part] if self.per_class else None]
                self._add_line(table, part, number, split, len(x), mixture.free_energy(x), rolled_back=False)
        return super().findings_on(split, rows) | {"free_energy": table}

    def _records(self) -> dict[str, Any]:
        return super()._records() | {"fits": self._fits}
