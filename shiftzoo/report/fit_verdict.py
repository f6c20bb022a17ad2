"""The sentences that open a fit's page: a suspected leak, and whether to deploy the model."""

import functools
from collections.abc import Iterator
from typing import Any

from shiftzoo.core.errors import listing
from shiftzoo.data.encoding.suspects import giveaway_warning
from shiftzoo.evaluation.headline import Headline
from shiftzoo.fitting.verdict import Verdict
from shiftzoo.report.fit_words import Found, cautions, is_useless, part_name, score_sentences, test_scores
from shiftzoo.report.tables import figure
from shiftzoo.runs.migrations import upgraded_fit

MOST_NAMED = 3
ADAPT = "label some rows of the new domain, and give them to 'shiftzoo evaluate' and 'shiftzoo adapt'"


def figures_of(config: dict[str, Any], summary: dict[str, Any]) -> Found:
    """Those that a fit's page is made from."""
    goal: Found = upgraded_fit(summary["found"]) | {"weight": config.get("weight")}
    found: Found = goal | goal["ranking"] | {"goal": goal}
    return found | {"effects": [], "thresholds": []} if is_useless(found) else found


def sentences_of(config: dict[str, Any], summary: dict[str, Any]) -> dict[str, list[str]]:
    """The `verdict` of the page, and its cautions as `notes`."""
    found = figures_of(config, summary)
    return {"verdict": [*opening(found, summary)[0], score_sentences(found)], "notes": cautions(found, summary)}


def opening(found: Found, summary: dict[str, Any]) -> tuple[list[str], bool]:
    """The paragraphs before any score, and whether they warn against deploying the model as it is."""
    giveaways = summary.get("giveaways", [])
    leak = [_given_away(found["goal"], giveaways)] if giveaways else []
    if found["verdict"] is None:
        return leak, bool(leak)
    verdict = Verdict(**found["verdict"])
    if leak:
        return [*leak, "Do not deploy this model unless that is known in time. The figures below rest on it."], True
    change = verdict.ours / verdict.constant - 1 if verdict.ours is not None and verdict.constant else 0
    loss = Headline(verdict.loss).score.row_loss
    losses = (
        f"Over all held-out rows, its {loss} of {figure(verdict.ours)} was {abs(change):.1%} "
        f"{'less' if change < 0 else 'more'} than the constant's"
    )
    if verdict.kind == "none":
        said = (
            f"This model is not clearly better than a constant, which ignores the inputs. {losses}. Do "
            "not deploy it. It needs more rows, or inputs that bear on the target."
        )
    elif verdict.kind == "misses":
        said = (
            f"By the {found['title']}, this model is no better than a constant, which ignores the inputs. Do not "
            "deploy it for that goal."
        )
    elif verdict.kind == "ranks":
        what = "probabilities" if found["classes"] else "values"
        is_weak = found["metric"] == "AUROC" and found["interval"] and found["interval"][0] <= 0.5
        how = "a little better than chance, though in a new domain it may not" if is_weak else "better than chance"
        said = (
            f"This model ranks rows {how}. Its {what} were not clearly better than a constant, which ignores the "
            f"inputs. {losses}. Do not deploy it as it is. First {ADAPT}."
        )
    else:
        concerns = list(_concerns(found, verdict, summary))
        said = (
            f"This model beats a constant, which ignores the inputs. {losses}, and it was less in "
            f"{verdict.wins} of {len(found['parts'])} {found['unit']}s. "
        )
        if concerns:
            said += f"But {'; and '.join(concerns)}. Before you rely on it, {ADAPT}."
        elif found["folds"]["kind"] == "rows":
            said += "That holds for rows like these. Nothing here shows how it does in another place or time."
        else:
            said += (
                "Deploy it if the worse end of the range below is good enough, and watch it with 'shiftzoo evaluate'."
            )
        return [said], bool(concerns)
    return [said], True


def _given_away(found: Found, columns: list[str]) -> str:
    if found["without_giveaways"] is None:
        return giveaway_warning(columns)
    said = (
        f"{giveaway_warning(columns)} The {found['title']} is then about {found['without_giveaways']:.3g}, as "
        f"boosting and the linear model get without it, and not {found['blend']['expected']:.3g}."
    )
    if found["auroc_without_giveaways"] is not None:
        said += f" The AUROC is then about {found['auroc_without_giveaways']:.2f}."
    return said


def _concerns(found: Found, verdict: Verdict, summary: dict[str, Any]) -> Iterator[str]:
    """Reasons not to rely on a model that beats the constant."""
    goal, figures = found["goal"], found["validation"]["parts"] | found["validation"]["groups"]
    sign = 1 if goal["higher_is_better"] else -1

    def named(name: str) -> str:
        return f"[{part_name(found, name)}]"

    ends = goal["interval"] or [goal["blend"]["low"], goal["blend"]["high"]]
    for split, score in test_scores(summary).items():
        if score is not None and None not in ends and all(sign * score < sign * end for end in ends):
            yield f"on the {split} rows its {goal['title']} was {figure(score)}, which is worse than expected"
    if verdict.unranked:
        yield f"it ranked worse than chance in {listing(map(named, verdict.unranked), MOST_NAMED)}"
    if verdict.far_off:
        like = found["validation"]["all"]["observed"]
        shown = "{:.1%}".format if found["classes"] else functools.partial(figure, like=like)
        each = (
            f"{named(name)} ({shown(figures[name]['observed'])} where it predicted {shown(figures[name]['expected'])})"
            for name in verdict.far_off
        )
        yield f"its level was far off in {listing(each, MOST_NAMED)}"
    if verdict.wins < 0.8 * len(found["parts"]) and found["folds"]["kind"] != "rows":
        yield "it may well lose to the constant in a new one"
