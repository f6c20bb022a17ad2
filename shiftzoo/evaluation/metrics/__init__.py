"""The scores of a whole split, with one row for each evaluation.

A cell's name lists its fields last to first, as in `acc_y:1_hospital:va`. Names that would coincide, or that hold a
`#`, end in `#` and the group's index. An undefined score is `nan`, and the worst group is the worst among the others.
With `--weight`, every score weighs the rows as scikit-learn's `sample_weight` does.

Of two classes, the positive one is `--positive`, or else the one that reads as yes, or else the rarer. With more
classes, F1, AUROC and average precision are means over the classes, each against the rest.
With `--labels` they are means over the labels.

`--val_metric` takes any metric's name, or with the ending `_wg` its worst group, and the files then gain those columns.
A metric that needs both classes is grouped by the cells without their label.

Columns:
    epoch: The epoch, from 0
    METRIC_CELL, METRIC_wg: A metric in one cell, and in the worst cell or `--report_by` group
    count_CELL: The number of rows in a cell
    step: The steps so far, if the run has `--n_steps` or `--eval_every`
    stage: The stage, if the algorithm has any. One inside another is written `outer/inner`.
"""

import importlib
import pkgutil

from shiftzoo.evaluation.metrics.base import BUILT_IN_MODULES, metric

__all__ = ["metric"]

# The built-in ones come first, so that a clash of names is reported where the newcomer is defined.
for _module in (*BUILT_IN_MODULES, *(module.name for module in pkgutil.iter_modules(__path__, f"{__name__}."))):
    importlib.import_module(_module)
