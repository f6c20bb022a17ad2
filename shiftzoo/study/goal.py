"""What a comparison is after: the best average, or the best worst group. It governs selection, verdict and advice."""

from shiftzoo.core.errors import UserError

AVERAGE, WORST_GROUP = "average", "worst_group"
GOALS = {AVERAGE: "on average", WORST_GROUP: "in the worst group"}
"""Each goal, and how a sentence says where a method does well."""


def goal_of(name: str) -> str:
    """The goal that a column of the logs, or a selection rule, serves."""
    return WORST_GROUP if name.endswith("_wg") or "worst" in name or "percentile" in name else AVERAGE


def goal_metric(goal: str, task: str) -> str:
    """The column by which the test rows judge this goal."""
    return ("mse" if task == "regression" else "acc") + ("_wg" if goal == WORST_GROUP else "_avg")


def check_goal(goal: str | None, rule: str, val_metric: str | None) -> None:
    """Refuse a goal that the user's own selection rule or `val_metric` works against."""
    flag, name = ("--selection", rule) if goal_of(rule) == WORST_GROUP else ("--val_metric", val_metric)
    if goal is not None and name is not None and goal_of(name) != goal:
        raise UserError(
            f"{flag} {name} tunes for the best score {GOALS[goal_of(name)]}, and --goal is {goal}. Change one of them."
        )
