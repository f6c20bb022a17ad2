"""Letting an MLP look up the weights of a row's categories, where a table has thousands of them."""

from shiftzoo.algorithms.base.algorithm import Algorithm
from shiftzoo.algorithms.single_model_algorithm import SingleModelAlgorithm
from shiftzoo.data.indexed import indexed_if_wide
from shiftzoo.data.tensor_rows import TensorRows, WideRows
from shiftzoo.training.usual_step import is_built_in


def for_network(algorithm: Algorithm, rows: TensorRows) -> TensorRows:
    """The same `rows`, whose batches are `Indexed` if that is quicker and nothing but an MLP on the CPU reads them."""
    config = algorithm.config
    if not isinstance(rows.store, WideRows) or not isinstance(algorithm, SingleModelAlgorithm):
        return rows
    is_usual = config.precision == "fp32" and not (config.compile or config.distributed or config.supplied.callbacks)
    is_plain = is_built_in(algorithm) and type(algorithm).process_batch is SingleModelAlgorithm.process_batch
    is_mlp = algorithm.model.takes_indexed and algorithm.device.type == "cpu"
    return indexed_if_wide(rows) if is_usual and is_plain and is_mlp and config.unlabeled_split is None else rows
