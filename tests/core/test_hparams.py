"""Drawing hyperparameters for a search."""

import pytest

from helpers import BUILT_IN
from shiftzoo.algorithms import IRM, LogUniform, hparam
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.core import hparams


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.pitfall("Dead search range")
@pytest.mark.parametrize("small", [False, True])
def test_every_searched_value_varies_and_is_valid(name, small):
    algorithm = algorithms()[name]
    for key, spec in hparams.declared(algorithm).items():
        if spec.for_network(small).search is not None:
            fixed = {other: value for other, value in spec.only_if.items() if hasattr(algorithm, other)}
            trials = [hparams.draw(algorithm, seed, 5000, 1e-3, fixed, small) for seed in range(100)]
            assert all(hparams.choose(algorithm, trial) == trial for trial in trials)
            assert {type(trial[key]) for trial in trials} == {type(spec.default)}
            assert len({trial[key] for trial in trials}) > 1


@pytest.mark.pitfall("Draws shift")
def test_a_new_hyperparameter_moves_no_other_draw():
    class Wider(IRM):
        added = hparam(1.0, "a new one", search=LogUniform(1, 10))

    assert hparams.draw(IRM, 4, 5000, 1e-3).items() < hparams.draw(Wider, 4, 5000, 1e-3).items()


def test_one_alias_may_be_given_as_text():
    class Aliased(IRM, register=False):
        strength = hparam(1.0, "its strength", aliases="beta")

    assert hparams.renamed(Aliased, {"beta": 2}) == {"strength": 2}
