from shiftzoo.algorithms import Needs, SingleModelAlgorithm


class BurnIn(SingleModelAlgorithm, register=False):
    """Minimizes the mean of the domains' losses until `anneal_steps`, then starts afresh at the rate `lr_after`."""

    needs = Needs(groups="domains", sampler="groups")
    resets_at = ["anneal_steps"]

    def switch(self) -> None:
        super().switch()
        self.steppers["model"].set_lr(self.hparam_values["lr_after"])
