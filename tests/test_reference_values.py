"""Three steps of each algorithm against the numbers that the peers' own code gives.

SHIFTZOO_REFERENCE_VALUES names another file of the same layout.
"""

import pytest
import torch

from helpers import flat
from replay import REFERENCE, assign, batches, construct, layer_widths, named_tensors, tensor
from shiftzoo.algorithms.registry import algorithms

CASES = [case for case in REFERENCE["cases"] if case["algorithm"] in algorithms() and case["role"] != "peer_quirk"]


def assert_close(actual, expected, what):
    torch.testing.assert_close(actual.detach(), tensor(expected), atol=1e-8, rtol=0, msg=lambda text: f"{what}: {text}")


def test_every_algorithm_has_cases():
    assert {algorithms().name_of(case["algorithm"]) for case in CASES} == set(algorithms())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, float64):
    hparams = dict(case["hparams"])
    if case["algorithm"] == "DANN":
        widths = layer_widths(case, "disc")
        reversal = hparams["mode"] == "reversal"
        hparams |= {"reversal_width": widths[0]} if reversal else {"disc_width": widths[0], "disc_depth": len(widths)}
    algorithm = construct(case, hparams, by_cells=hparams.get("grouping") == "cells")
    extra = {}
    if "initial_extra" in case:
        extra = {f"disc.{name}": value for name, value in named_tensors(algorithm.discriminator).items()}
        assign(extra, case["initial_extra"])

    for step, batch in enumerate(batches(case)):
        results = algorithm.update(batch)
        assert_close(results["objective"], case["objective"][step], f"objective {step}")
        if "penalty" in case:
            penalty = results["domain_classification_loss" if extra else "penalty"]
            assert_close(penalty, case["penalty"][step], f"penalty {step}")

    assert_close(flat(algorithm.model), case["final_weights"], "weights")
    for name, expected in case.get("final_extra", {}).items():
        assert_close(extra[name], expected, name)
    if "final_state" in case:
        assert_close(algorithm.log_q.exp(), case["final_state"]["q"], "q")
