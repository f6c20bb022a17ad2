"""What `predict` says of the rows that it was given, and of its sets and intervals."""

import math
import shlex
from collections.abc import Iterable, Iterator

from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.encoding.usability import Fault
from shiftzoo.predictors.conformal import Basis
from shiftzoo.predictors.input_check import OddInputs

MOST_CAUSES = 5


def warn_or_refuse(findings: Iterable[OddInputs], force: bool) -> None:
    """Raise `UserError` if the model leans on unusable columns, unless `force`. Warn of all else that is odd."""
    for found in findings:
        if found.outside:
            shares = listing(f"{name} in {share:.0%}" for name, share in found.outside.items())
            warn(f"Many rows of {found.source} lie outside the range of training: {shares}. Check the units.")
        if not found.faults:
            continue
        text = f"In nearly all rows of {found.source}, {'; '.join(map(_cause, found.faults[:MOST_CAUSES]))}"
        if others := found.faults[MOST_CAUSES:]:
            text += f"; and likewise {listing(fault.column for fault in others)}"
        if not found.faults_matter:
            warn(f"{text}. The model leans little on that.")
        elif force:
            warn(f"{text}. The model leans on that, so expect large errors.")
        else:
            fix = "Mend the rows, or pass --force to predict anyway."
            if [fault.kind for fault in found.faults] == ["unseen"]:
                fix += f" If the values are truly new, fit again with --domain {shlex.quote(found.faults[0].column)}."
            raise UserError(f"{text}. The model leans on that, and no domain of its training was like this. {fix}")


def times_as_large(factor: float) -> str:
    """Words for numbers that are `factor` times their size in training."""
    return f"about {float(f'{factor:.2g}'):g} times what it was"


def in_another_unit(factor: float) -> str:
    """The same, with its likely cause."""
    return f"{times_as_large(factor)}, as if in another unit"


def _cause(fault: Fault) -> str:
    if fault.kind == "gaps":
        return f"'{fault.column}' is missing, or holds nothing that the model knows"
    if fault.kind == "unseen":
        return f"'{fault.column}' has values that training lacked, as if they were spelt otherwise"
    if 0 <= fault.factor < 1e-6:
        return f"'{fault.column}' is 0, which it hardly was in training"
    return f"'{fault.column}' is {in_another_unit(fault.factor)}"


def reasons_sentence(dataset: Dataset) -> str:
    """What the columns of `--explain` mean."""
    total = "the probability of the predicted class" if dataset.task == "classification" else "the prediction"
    if dataset.positive_name is not None:
        total = f"the probability of '{dataset.positive_name}'"
    return f"The baseline is what typical rows get. With it, a row's contributions add up to {total}."


def coverage_sentences(basis: Basis) -> Iterator[str]:
    """What sets or intervals are calibrated on, and whether their coverage is a guarantee."""
    percent, n = f"{100 * basis.coverage:g}%", f"{basis.n_rows:,}"
    if basis.is_weighted:
        n = f"the equivalent of {n}"
    opening = f"The {percent} {basis.kind} are calibrated on"
    if basis.guarantee is not None:
        yield f"{opening} {n} labels of the new domain, each predicted by an adaptation that did not see it."
        yield f"For rows drawn like those, expect about {percent}."
        if basis.repeated_unit:
            yield f"That is no guarantee, since the rows of one {basis.repeated_unit} are not independent."
        elif basis.is_weighted:
            yield "That is a share of the rows' weight, and no guarantee."
        else:
            proven = math.floor(100 * basis.guarantee)
            yield f"The guarantee, which holds on average over all rows and for any model, is {proven}%."
    else:
        if basis.worst_domain:
            yield f"{opening} the worst source {basis.domain_kind}, [{basis.worst_domain}], with {n} held-out rows."
        else:
            reason = ", as no large domain is worse" if basis.n_domains > 1 else ""
            yield f"{opening} {'' if basis.is_weighted else 'all '}{n} held-out source rows{reason}."
        yield "That is no guarantee in a new domain. For one, give `shiftzoo adapt` some of its labels."
    if basis.commonest_share > 0.75 and basis.by != LABEL:
        usual = f"{basis.commonest_share:.0%} of the"
        if basis.kind == "sets":
            yield f"{usual} rows are of one class, so the sets often miss the others. --coverage_by y covers each."
        else:
            yield f"{usual} targets are 0, so the intervals often miss the others. They do not bound the mean."
    if basis.by is not None:
        yield f"Each {'class' if basis.by == LABEL else basis.by} is calibrated on its own rows."
    if basis.by == LABEL and basis.too_small:
        yield f"These classes have too few labels, and so are in every set: {listing(basis.too_small)}."
    if basis.is_before_adapting:
        yield f"The {basis.kind} are those of the model before it was adapted without labels."
