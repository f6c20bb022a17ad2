"""Three steps of each algorithm, and three procedures, against the numbers that the peers' own code gives.

SHIFTZOO_REFERENCE_VALUES names another file of the same layout.
"""

import pytest
import torch
from torch import nn

from helpers import ROOT, TEST_TIME, flat, read_json
from replay import (
    REFERENCE,
    SIZES,
    RecordedDraws,
    assign,
    batches,
    construct,
    layer_widths,
    named_tensors,
    tensor,
)
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.discovery.eiil import soft_split
from shiftzoo.evaluation.losses import CrossEntropy
from shiftzoo.optim.averaging import LossValley, soup

pytestmark = [
    pytest.mark.usefixtures("float64"),
    pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning"),
]

CASES = [case for case in REFERENCE["cases"] if case["role"] != "peer_quirk"]
PROCEDURES = REFERENCE["procedures"]
RETRAINING = ("CRT", "ReWeightCRT", "VanillaCRT", "DFR", "AFR")
LOGGED_AS = {
    "DANN": ["domain_classification_loss"],
    "AFN": ["feature_norm_penalty"],
    "FixMatch": ["consistency_loss"],
    "PseudoLabel": ["consistency_loss"],
    "NoisyStudent": ["consistency_loss"],
    "IB_ERM": ["feature_variance"],
    "IB_IRM": ["penalty", "feature_variance"],
    "RDM": ["penalty", "variance"],
    "SagNet": ["adversarial_loss", "style_loss"],
    "LfF": ["biased_loss"],
    "SAM": ["perturbed_objective"],
}
"""Our names for a case's `penalty` and `penalty2`."""
NETWORKS = {"disc": "discriminator", "proj": "projection", "context": "context_network", "first": "model"}
"""Our names for its extra networks."""


def assert_close(actual, expected, what):
    actual = torch.as_tensor(actual, dtype=torch.float64).detach()
    torch.testing.assert_close(actual, tensor(expected), atol=1e-8, rtol=0, msg=lambda text: f"{what}: {text}")


def hparams_of(case):
    """The case's, and those that give the file's setting: its network sizes, and one rate for every optimizer."""
    name, hparams, widths = case["algorithm"], dict(case["hparams"]), layer_widths(case, "disc")
    hparams.pop("total_steps", None)
    if name == "GroupDRO":
        hparams.setdefault("grouping", "domains")
    if name in RETRAINING:
        hparams["head_lr"] = REFERENCE["lr"]
    if hparams.get("mode") == "reversal":
        hparams["reversal_width"] = widths[0]
    elif name == "URM":
        hparams |= {"disc_width": widths[0], "disc_layers": len(widths) - 1}
    elif widths:
        hparams |= {"disc_width": widths[0], "disc_depth": len(widths)}
    return hparams


def recorded_part(case):
    """The algorithm, or the stage of it that the case records."""
    name = case["algorithm"]
    algorithm = construct(case, hparams_of(case), case["hparams"].get("total_steps", REFERENCE["steps"]))
    if name == "AFR":  # its second stage is to have the whole batch
        algorithm._parts[0] = algorithm.context.train
    if name == "ADRMX":
        algorithm.invariant_head = nn.Linear(SIZES["hidden"], SIZES["classes"])
        algorithm.domain_head = nn.Linear(SIZES["hidden"], SIZES["groups"])
    if name == "ARM":
        algorithm.context_network = nn.Linear(SIZES["inputs"], SIZES["inputs"])
    if name == "XRM":
        algorithm.inner.owned_by_main.copy_(torch.tensor(case["draws"][0]["owned_by_main"]))
        return algorithm.inner
    return algorithm.enter(1) if name in (*RETRAINING, "NoisyStudent") else algorithm


def extra_tensors(algorithm, case):
    found = {}
    for name in case.get("initial_extra", {}):
        prefix = name.partition(".")[0]
        if name == "class_embedding":
            found[name] = algorithm.class_embedding.weight
        elif name == "W2_embedding":
            found[name] = algorithm.model.classifier.weight[:, SIZES["hidden"] :]
        elif name == "W1_context":
            found[name] = algorithm.model.featurizer[0].weight[:, SIZES["inputs"] :]
        elif prefix.startswith("head"):
            head = algorithm.heads[int(prefix.removeprefix("head"))]
            found[name] = head[:, :-1] if name.endswith("W1") else head[:, -1]
        else:
            found |= named_tensors(getattr(algorithm, NETWORKS.get(prefix, prefix)), f"{prefix}.")
    return {name: value.detach() for name, value in found.items()}


def main_weights(algorithm):
    w1, b1, w2, b2 = getattr(algorithm, "inner", algorithm).model.parameters()
    return torch.cat([w1[:, : SIZES["inputs"]].flatten(), b1, w2[:, : SIZES["hidden"]].flatten(), b2])


STATE = {
    "q": lambda it: it.log_q.exp(),
    "A": lambda it: it.log_a.exp(),
    "E": lambda it: it.embeddings,
    "adv.W1": lambda it: it.adversary[:, :-1],
    "adv.b1": lambda it: it.adversary[:, -1],
    "average": lambda it: flat(it.model),
    "beta": lambda it: it.beta[0],
    "row_weights": lambda it: it.row_weights,
    "labels": lambda it: it.labels,
    "environment": lambda it: it.environments(it.context.train),
}


def test_only_samplers_presets_and_methods_that_the_peers_lack_have_no_reference():
    committed = read_json(ROOT / "tests" / "reference_values.json")
    names = [*(case["algorithm"] for case in committed["cases"]), *committed["procedures"]]
    covered = set(map(algorithms().name_of, names))
    tested_elsewhere = {"EMA", "WDGRL", "SupCon", "DIVA", "JEM", "EM", "Anchor", *TEST_TIME}
    tested_elsewhere |= {"MixStyle", "DSU", "EFDMix", "FACT", "CMixup", "SAGM", "CnC", "LPFT", "WiSEFT"}
    assert set(algorithms()) - covered == {"ReSample", "RWY", "SUBG", "SUBY", "ASAM", "HAFN", *tested_elsewhere}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    algorithm = recorded_part(case)
    extra = extra_tensors(algorithm, case)
    assign(extra, case.get("initial_extra", {}))

    for step, batch in enumerate(batches(case)):
        algorithm.advance()
        if "draws" in case:
            algorithm.draws = RecordedDraws(case["draws"][step])
        results = algorithm.update(batch)
        assert_close(results["objective"], case["objective"][step], f"objective {step}")
        for theirs, ours in zip(("penalty", "penalty2"), LOGGED_AS.get(case["algorithm"], ["penalty"]), strict=False):
            if theirs in case:
                assert_close(results[ours], case[theirs][step], f"{theirs} {step}")

    assert_close(main_weights(algorithm), case["final_weights"], "weights")
    for name, expected in case.get("final_extra", {}).items():
        assert_close(extra[name], expected, name)
    for name, expected in case.get("final_state", {}).items():
        assert_close(STATE[name](algorithm), expected, name)


@pytest.mark.parametrize("record", PROCEDURES["EIIL"])
def test_eiil(record):
    d = CrossEntropy().scale_derivative(tensor(record["logits"]), torch.tensor(record["y"]))
    scores = soft_split(d, tensor(record["initial_scores"]), **record["hparams"])
    assert_close(scores, record["final_scores"], "scores")
    assert (scores <= 0).long().tolist() == record["environment"]


@pytest.mark.parametrize("record", PROCEDURES["DiWA"])
def test_diwa(record):
    assert_close(soup(list(tensor(record["members"]))), record["average"], "average")


@pytest.mark.parametrize("record", PROCEDURES["SWAD"])
def test_swad(record):
    segments = torch.eye(len(record["val_losses"]))
    valley, stopped_at = LossValley(segments[0], len(segments), **record["hparams"]), None
    for i, loss in enumerate(record["val_losses"]):
        valley.add(segments[i], loss)
        if valley.left:
            stopped_at = i
            break
    assert (valley.start, valley.span[-1], stopped_at) == (record["start"], record["end"], record["stopped_at"])
    assert_close(valley.threshold, record["threshold"], "threshold")
    assert_close(valley.average(), segments[record["start"] : record["end"] + 1].mean(0).tolist(), "average")
