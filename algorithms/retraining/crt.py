from shiftzoo.algorithms import GroupAlgorithm, Needs, Recipe
from shiftzoo.algorithms.retraining.head import HeadOnly, Retraining
from shiftzoo.algorithms.reweighting.reweight import ReWeight


class VanillaCRT(Retraining):
    """Freeze the featurizer and train a new classifier on the same rows, as a control for CRT."""

    paper = "Kang et al. 2020"

    def head_stage(self, n_steps: int) -> GroupAlgorithm:
        return self.build_head(Recipe(HeadOnly), n_steps)


class CRT(Retraining):
    """Classifier retraining: freeze the featurizer and train a new classifier, drawing every cell equally often.

    Differences: the first stage is the run's own; SubpopBench loads that of seed 0 for every seed, which understates
    the spread between seeds. Like it, and unlike the paper, this balances cells rather than classes.
    """

    paper = "Kang et al. 2020"
    needs = Needs(groups="cells")

    def head_stage(self, n_steps: int) -> GroupAlgorithm:
        return self.build_head(Recipe(HeadOnly), n_steps, uniform_over_groups=True)


class _ReWeightedHead(ReWeight, HeadOnly):
    pass


class ReWeightCRT(Retraining):
    """Freeze the featurizer and train a new classifier on ReWeight's loss."""

    paper = "Kang et al. 2020"
    needs = Needs(groups="cells")

    def head_stage(self, n_steps: int) -> GroupAlgorithm:
        return self.build_head(Recipe(_ReWeightedHead), n_steps)
