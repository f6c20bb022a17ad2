from shiftzoo.algorithms import GroupAlgorithm, Needs, Recipe
from shiftzoo.algorithms.retraining.head import HeadOnly, Retraining
from shiftzoo.algorithms.reweighting.reweight import ReWeight


class VanillaCRT(Retraining):
    """Freeze the featurizer and train a new classifier on the same rows, as a control for CRT.

    Both stages minimize the mean loss. The first has `first_stage_fraction` of the steps.

    Paper: Decoupling Representation and Classifier for Long-Tailed Recognition, https://arxiv.org/abs/1910.09217
    """

    paper = "Kang et al. 2020"

    def second_stage(self, n_steps: int) -> GroupAlgorithm:
        return self.build_head(Recipe(HeadOnly), n_steps)


class CRT(Retraining):
    """Classifier retraining: freeze the featurizer and train a new classifier, drawing every cell equally often.

    The first stage has `first_stage_fraction` of the steps. In expectation, the second minimizes over the classifier

        mean over cells of their mean loss

    Differences: the first stage is the run's own; SubpopBench loads that of seed 0 for every seed, which understates
    the spread between seeds. Like it, and unlike the paper, this balances cells rather than classes.

    Paper: Decoupling Representation and Classifier for Long-Tailed Recognition, https://arxiv.org/abs/1910.09217
    """

    paper = "Kang et al. 2020"
    needs = Needs(groups="cells")

    def second_stage(self, n_steps: int) -> GroupAlgorithm:
        return self.build_head(Recipe(HeadOnly), n_steps, uniform_over_groups=True)


class _ReWeightedHead(ReWeight, HeadOnly):
    """ReWeight's objective on a frozen featurizer."""


class ReWeightCRT(Retraining):
    """Freeze the featurizer and train a new classifier on ReWeight's loss.

    The first stage has `first_stage_fraction` of the steps. The second minimizes over the classifier

        mean_i w_i loss_i    with w_i proportional to 1 / the size of row i's cell

    Paper: Decoupling Representation and Classifier for Long-Tailed Recognition, https://arxiv.org/abs/1910.09217
    """

    paper = "Kang et al. 2020"
    needs = Needs(groups="cells")

    def second_stage(self, n_steps: int) -> GroupAlgorithm:
        return self.build_head(Recipe(_ReWeightedHead), n_steps)
