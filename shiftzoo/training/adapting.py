"""A run's test-time method. It acts on the test split alone, so training and selection go as they would without it.

`test_eval.csv`, `test_pred.csv` and the summary have the adapted results, and `test_algo.csv` the unadapted ones. The
saved model is the unadapted one. A test domain of under 10 rows is left unadapted, with a warning.
"""

import numpy as np
import torch
from torch import Tensor

from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.algorithms.composition.new_domain import NewDomain, SourceRows
from shiftzoo.core.errors import warn
from shiftzoo.data.dataset import LABEL, Rows
from shiftzoo.data.grouper import Grouper
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.evaluation.readouts import Classes, readout_of
from shiftzoo.predictors.algorithm import algorithm_predictions
from shiftzoo.training.experiment import Experiment


def adapted(experiment: Experiment, rows: Rows, outputs: Tensor) -> tuple[Tensor, list[str]]:
    """The `outputs` for a split's `rows` after any adaptation, and a sentence for each domain where it was undone.

    Each domain starts from the unadapted model.
    """
    adapter, dataset, algorithm = experiment.adapter, experiment.dataset, experiment.algorithm
    if adapter is None or rows is not dataset.splits.get("test"):
        return outputs, []
    readout, val, source = readout_of(dataset), dataset.splits["val"], None
    assert isinstance(readout, Classes)
    if adapter.needs.source_rows:
        source = SourceRows(outputs_on(algorithm, tensors_of(val)), tensors_of(val).y, experiment.val_weights)
    domains = Grouper(dataset.fields, [field for field in dataset.domain_fields if field != LABEL])
    g, results, undone = domains.metadata_to_group(rows.metadata), outputs.clone(), []
    for group in np.unique(g).tolist():
        own = torch.from_numpy(np.flatnonzero(g == group))
        domain = NewDomain(
            tensors_of(rows).take(own), outputs[own], readout, experiment.config.seed, algorithm.model, source
        )
        result = adapter(domain)
        results[own] = result.outputs.to(results.dtype)
        if result.undone:
            place = f" of {domains.group_str(group)}" if domains.groupby_fields else ""
            undone.append(f"The test rows{place} have the unadapted predictions. {' '.join(result.sentences)}")
    return results, undone


def reported_predictions(experiment: Experiment, rows: Rows) -> Predictions:
    """The predictions that the run reports for a split's `rows`, with a warning wherever an adaptation was undone."""
    outputs, undone = adapted(experiment, rows, experiment.outputs(rows))
    for sentence in undone:
        warn(sentence)
    return algorithm_predictions(experiment.algorithm, experiment.dataset, outputs)
