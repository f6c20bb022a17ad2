"""Every algorithm passes the checks, and every check can fail."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import shiftzoo
from helpers import BUILT_IN, ROOT, TEST_TIME, write_images
from shiftzoo.algorithms import Choice, Needs, SingleModelAlgorithm, Uniform, hparam
from shiftzoo.algorithms.base.inference import recompute_statistics
from shiftzoo.cli.main import main
from shiftzoo.conformance.report import CHECKS

# Inner loops that would repeat in each of the checks' sixty runs. These methods learn with their defaults too.
SHORTER = {"EIIL": {"steps": 100, "lr": 0.1}, "WDGRL": {"critic_steps": 1}}


@pytest.fixture(autouse=True)
def few_batches_for_statistics(monkeypatch):
    """The checks' rows make 4 to 10 batches, so 500 would only repeat them."""
    monkeypatch.setattr(recompute_statistics, "__defaults__", (20,))


@pytest.mark.parametrize("name", BUILT_IN + TEST_TIME)
@pytest.mark.pitfall("A zoo entry never ran")
def test_every_algorithm_passes(name):
    assert shiftzoo.check(name, hparams=SHORTER.get(name)).failures == {}
    if name in SHORTER:
        assert shiftzoo.check(name, only="learns").failures == {}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("groupDRO", {"combine": ["SAM", "SWAD", "DFR"]}),
        ("VREx", {"combine": ["EMA", "CRT"], "infer_groups": "xrm"}),
        ("Mixup", {"combine": ["SAM", "EMA"], "hparams": {"pairing": "groups"}}),
        ("JTT", {"combine": ["AFR"]}),
        ("VREx", {"combine": ["SAGM", "MixStyle", "LP-FT", "SWAD"]}),
        ("URM", {"combine": ["SWAD", "ReWeightCRT"]}),
        ("ARM", {"combine": ["EMA"]}),
        ("DFR", {"hparams": {"solver": "exact", "n_subsamples": 2}}),
        ("DiWA", {"hparams": {"greedy": True, "probe": True}}),
        ("NoisyStudent", {"hparams": {"rounds": 2, "soft_labels": True}}),
        ("XRM", {"hparams": {"n_settings": 2}}),
        ("DANN", {"hparams": {"mode": "alternating"}}),
        ("ChiSquareDRO", {"hparams": {"divergence_weight": 0.5}}),
        ("LISA", {"hparams": {"method": "cutmix", "mix": "features"}}),
        ("Fish", {"hparams": {"shuffle": True}}),
        ("DANN", {"hparams": {"mode": "alternating", "pool_size": 40, "matching_weight": 0.1, "disc_width": 16}}),
        ("WDGRL", {"hparams": {"lipschitz": "clamp", "pool_size": 40, "matching_weight": 0.1, "critic_steps": 2}}),
        ("JEM", {"hparams": {"mode": "denoising"}, "combine": ["SAM"]}),
        ("SupCon", {"combine": ["EMA"], "infer_groups": "em", "hparams": {"space": "features", "n_starts": 1}}),
        ("MTL", {"hparams": {"support_size": 5}}),
    ],
    ids=str,
)
def test_combinations_and_options_pass(name, settings):
    assert shiftzoo.check(name, **settings).failures == {}


class Sound(SingleModelAlgorithm, register=False):
    def objective(self, results):
        return self.mean_loss(results)


def broken():
    """For each fault, a subclass, the check that must catch it, and words from its message."""

    class Backwards(Sound):
        def objective(self, results):
            return -self.mean_loss(results).clamp(max=3)

    class Misnamed(Sound):
        def objetive(self, results):
            return 2 * self.mean_loss(results)

    class HooksNothing(Sound):
        def __post_init__(self):
            super().__post_init__()
            for layer in self.model.modules():
                if isinstance(layer, torch.nn.Conv2d):
                    layer.register_forward_hook(lambda layer, inputs, output: 2 * output)

    class Unseeded(Sound):
        def objective(self, results):
            return self.mean_loss(results) * np.random.default_rng().uniform(0.5, 1)

    class RemembersInEvaluation(Sound):
        def __init__(self, *args):
            super().__init__(*args)
            self.register_buffer("level", torch.ones(()))

        def objective(self, results):
            self.level = (self.level + self.mean_loss(results).detach()) / 2
            return self.mean_loss(results)

    class CountsCalls(Sound):
        calls = 0

        def objective(self, results):
            self.calls += 1
            return self.mean_loss(results) * (1 + self.calls % 5)

    class DriftsInEvaluation(Sound):
        drift = itertools.count()

        def process_batch(self, batch):
            results = super().process_batch(batch)
            return results | {"y_pred": results["y_pred"] + next(self.drift)}

    class NoisyInEvaluation(Sound):
        def process_batch(self, batch):
            return super().process_batch(batch.replace(x=torch.nn.functional.dropout(batch.x, 0.3)))

    class Peeks(Sound):
        def process_batch(self, batch):
            results = super().process_batch(batch)
            return results | {"y_pred": results["y_pred"] + 0.01 * results["g"].unsqueeze(1)}

    class VarianceOfOne(Sound):
        def objective(self, results):
            losses, present = self.group_losses(results)
            return self.mean_loss(results) + losses[present].var()

    class StepsByHand(Sound):
        def _update(self, results):
            self.objective(results).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    class ForgottenHead(Sound):
        def __init__(self, *args):
            super().__init__(*args)
            self.head = torch.nn.Linear(self.model.d_features, 1)

        def parameter_groups(self):
            return [{"params": self.model.parameters()}]

    class Misspelt(Sound):
        logged_fields = ["penalty"]

    class OutOfRange(Sound):
        share = hparam(0.5, "a share", valid="[0, 1]", search=Uniform(0, 1.2))

    class DeadRange(Sound):
        size = hparam(1, "rounded down", search=Uniform(1, 1.9))

    class Explosive(Sound):
        power = hparam(0.0, "an exponent", search=Choice(1e3, 2e3))

        def objective(self, results):
            return self.mean_loss(results) * torch.tensor(self.power).exp()

    class ClassesOnly(Sound):
        def objective(self, results):
            return torch.nn.functional.nll_loss(results["y_pred"].log_softmax(1), results["y_true"])

    class SilentlyClassesOnly(Sound):
        def objective(self, results):
            return (
                self.loss.mean(results["y_pred"].log_softmax(1), results["y_true"]) + results["y_pred"].square().mean()
            )

    class Branches(Sound):
        stackable = True

        def objective(self, results):
            loss = self.mean_loss(results)
            return loss if loss > 1 else 2 * loss

    class SharesNoise(Sound):
        stackable = True

        def objective(self, results):
            return self.mean_loss(results) * random.uniform(0.5, 1)

    class OwnStep(StepsByHand):
        stackable = True

    return [
        (Backwards, "learns", "accuracy of"),
        (Misnamed, "effect", "never ran: objetive (test_conformance.py, line"),
        (HooksNothing, "effect", "never ran: __post_init__"),
        (Unseeded, "seed", "one seed differ"),
        (RemembersInEvaluation, "evaluation", "changed level"),
        (CountsCalls, "evaluation", "evaluated between its steps"),
        (DriftsInEvaluation, "evaluation", "different outputs"),
        (NoisyInEvaluation, "evaluation", "different outputs"),
        (Peeks, "labels", "scores are too good"),
        (CountsCalls, "resume", "differs from an unbroken"),
        (VarianceOfOne, "degenerate", "one row"),
        (StepsByHand, "clipping", "still moved"),
        (ForgottenHead, "parameters", "head.weight"),
        (Misspelt, "logs", "No step put penalty"),
        (OutOfRange, "search", "must lie in [0, 1]"),
        (DeadRange, "search", "same size"),
        (Explosive, "search", "not finite"),
        (ClassesOnly, "regression", "only in training"),
        (SilentlyClassesOnly, "regression", "r is only"),
        (Branches, "vmap", "fails under vmap"),
        (SharesNoise, "vmap", "Python's generator"),
        (OwnStep, "vmap", "in its own way"),
    ]


@pytest.mark.filterwarnings("ignore:var")
def test_every_check_can_fail():
    cases = broken()
    assert {check for _, check, _ in cases} == set(CHECKS)
    for algorithm, check, words in cases:
        report = shiftzoo.check(algorithm, only=check)
        assert not report, algorithm.name
        assert words in report.failures[check], algorithm.name
    assert "differs from ERM" in str(shiftzoo.check("HooksNothing", only="effect", model="cnn"))


def test_the_checks_take_a_model_and_rows_of_the_users(patients, said):
    flags = patients.partition(" --batch_size")[0]
    assert "training loss" in said(f"check VREx {flags} --model_kwargs depth=1")
    assert "training loss" in said(f"check CMixup {flags.replace('ill', 'age')} --only learns labels degenerate")
    write_images()
    assert "passed 2 of 2" in said("check DSU --dataset pictures --test_domains night --only effect degenerate")
    small = "--model test_resnet --model_kwargs pretrained=false --only effect degenerate parameters"
    assert "passed 3 of 3" in said(f"check MixStyle {small}")


def test_a_sound_subclass_passes_and_may_refuse_regression():
    class Careful(Sound):
        needs = Needs(classification=True)
        stackable = True

    report = shiftzoo.check(Careful)
    assert report
    assert "regression  refused" in str(report)


def test_the_command_checks_a_plugin(capsys):
    assert main(["check", "worstgroup", "--plugin", str(ROOT / "examples" / "worst_group.py")]) == 0
    printed = capsys.readouterr().out
    assert "passed 12 of 12 checks, and skipped 1." in printed
    assert "skip  vmap" in printed


def test_a_model_is_not_taken_for_a_misspelt_algorithm():
    with pytest.raises(shiftzoo.UserError, match="boosting is a model"):
        shiftzoo.check("boosting")


def test_the_command_names_the_line_of_a_crash(capsys):
    Path("mine.py").write_text(
        "from shiftzoo.algorithms import SingleModelAlgorithm\n"
        "class Mine(SingleModelAlgorithm):\n"
        "    def objective(self, results):\n"
        "        return results['logits']\n"
    )
    assert main(["check", "Mine", "--plugin", "mine.py", "--only", "seed", "vmap"]) == 1
    printed = capsys.readouterr().out
    assert "KeyError in mine.py, line 4" in printed
    assert "passed 0 of 2" in printed


@pytest.mark.parametrize(
    "arguments",
    [
        "EMR",
        "ERM --only speed",
        "IRM --hparams penalty_wieght=1",
        "ERM --combine IRM",
        "ERM --model boosting",
        "ERM --model resnot",
        "ERM --target ill",
        "ERM --dataset nowhere.csv",
    ],
)
def test_bad_arguments_are_not_failed_checks(arguments, capsys):
    assert main(["check", *arguments.split()]) == 2
    assert capsys.readouterr().out == ""
