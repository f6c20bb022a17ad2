"""The test labels of one held-out domain, and the scores of predictions against them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.dataset import Dataset
from shiftzoo.evaluation.metrics.inputs import share_right
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.runs.checkpoint import checkpoint_bytes, load_checkpoint
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.study.design import slug


@dataclass(frozen=True)
class GroundTruth:
    """The labels, groups and units of a test split's rows."""

    y: Any
    """Class indices, rows of yes/no labels, or floats in the target's units."""
    groups: Ints
    """Groupings x rows. The numbers run on from one grouping to the next."""
    group_names: list[str]
    units: Ints
    """Rows of one unit, such as a patient, are not independent."""
    weights: Floats | None = None
    """Each row's weight, with `--weight`."""
    domains: Ints | None = None
    """Each row's position in `domain_names`. A study of an earlier release lacks both."""
    domain_names: list[str] | None = None

    @property
    def row_weights(self) -> Floats:
        """Each row's weight, which is 1 without `--weight`."""
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def classifies(self) -> bool:
        """Whether the labels are classes or yes/no answers, and not numbers."""
        return bool(self.y.dtype.kind != "f")

    def row_scores(self, predictions: Any) -> Floats:
        """1 where a row is right, the share of its known labels that are, or its squared error."""
        return share_right(predictions, self.y) if self.classifies else np.asarray((predictions - self.y) ** 2)

    def merit(self, predictions: Any, worst_group: bool = False) -> float:
        """The score of all rows, or of the worst group, signed so that higher is better."""
        scores = self.row_scores(predictions) * (1 if self.classifies else -1)
        if not worst_group:
            return float(np.average(scores, weights=self.weights))
        sums, sizes = (
            np.bincount(self.groups.ravel(), np.tile(values, len(self.groups)))
            for values in (scores * self.row_weights, self.row_weights)
        )
        return float((sums[sizes > 0] / sizes[sizes > 0]).min())

    def by_domain(self, predictions: Any) -> dict[str, float]:
        """The accuracy or the mean squared error in each domain that has test rows of some weight."""
        assert self.domains is not None
        weights = self.row_weights
        sums, sizes = (
            np.bincount(self.domains, summed) for summed in (self.row_scores(predictions) * weights, weights)
        )
        return {name: float(sums[i] / sizes[i]) for i, name in enumerate(self.domain_names or ()) if sizes[i]}

    @classmethod
    def of(cls, dataset: Dataset) -> "GroundTruth":
        """The truth of the dataset's test split."""
        test, groups = dataset.splits["test"], []
        names: list[str] = []
        for grouper in dataset.groupings:
            present, g = np.unique(grouper.metadata_to_group(test.metadata), return_inverse=True)
            groups.append(g + len(names))
            names += map(grouper.group_str, present.tolist())
        ids, y = test.ids, readout_of(dataset).labels(test)
        grouper = dataset.domains
        present, domains = np.unique(grouper.metadata_to_group(test.metadata), return_inverse=True)
        domain_names = [", ".join(grouper.values_of(domain).values()) for domain in present.tolist()]
        units = ids if dataset.units is None else dataset.units[ids]
        return cls(y, np.stack(groups), names, units, dataset.weights_of(test), domains, domain_names)


def save_truth(folder: Path, domain: str, dataset: Dataset) -> None:
    """Store the truth of the held-out `domain` in the study's `folder`."""
    path = _path(folder, domain)
    OwnedFolder(path.parent, "study").write(path, checkpoint_bytes(vars(GroundTruth.of(dataset))))


def load_truths(folder: Path, domains: list[str]) -> dict[str, GroundTruth]:
    """What `save_truth` stored for each of these held-out domains."""
    return {domain: GroundTruth(**load_checkpoint(_path(folder, domain))) for domain in domains}


def _path(folder: Path, domain: str) -> Path:
    return folder / "test_labels" / f"{slug(domain or 'test')}.safetensors"
