"""Making a folder's report, and writing its files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.core.errors import UserError
from shiftzoo.core.text import folders_in, without_folders
from shiftzoo.report.adaptation_words import adaptation_text
from shiftzoo.report.advice import set_against_test_rows
from shiftzoo.report.analysis import Comparison, analyse
from shiftzoo.report.charts import all_charts
from shiftzoo.report.domainbed import sweep_results
from shiftzoo.report.evidence import Evidence
from shiftzoo.report.findings import findings_of
from shiftzoo.report.fit_page import fit_page
from shiftzoo.report.from_runs import runs_evidence
from shiftzoo.report.from_study import study_evidence
from shiftzoo.report.from_suite import suite_evidence
from shiftzoo.report.paper import paper_tables
from shiftzoo.report.reading import (
    cautions,
    failure_lines,
    goal_sentences,
    methods_table,
    what_was_tested,
)
from shiftzoo.report.study_tables import main_table, sweep_tables
from shiftzoo.report.tables import TextTable, as_csv, booktabs_document, markdown_line, number
from shiftzoo.report.templates import rendered
from shiftzoo.runs.console import Console
from shiftzoo.runs.display import table
from shiftzoo.runs.files import json_if_whole, sole_writer
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.migrations import upgraded_adaptation
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.runs.settings import ADAPTED
from shiftzoo.study import suite


def report(
    folder: Path, console: Console, output: Path | None = None, selection: str | None = None, goal: str | None = None
) -> Comparison:
    """`folder` holds a study or a suite, a blend, runs or a DomainBed sweep. The files go there or into `output`."""
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Give that of a study, of runs, or of a DomainBed sweep.")
    is_study, output = (folder / "study.json").exists(), output or folder
    owner = OwnedFolder(output, "report" if output.resolve() == folder.resolve() else "copy of a report", "--output")
    if (folder / suite.FILE).exists():
        return _report_suite(folder, owner, console, selection, goal)
    if selection is not None and not is_study:
        raise UserError("--selection applies only to a study of `shiftzoo compare`. Leave it out.")
    run = RunFolder(folder)
    run.recover()
    if run.made_by() in ("fit", "adapt"):
        run.check_finished()
    summary = {} if is_study else json_if_whole(run.summary)
    if summary.get("learner") == ADAPTED:
        text = adaptation_text(upgraded_adaptation(summary["found"]))
        hint = "An adapted run has no page of its own. For one, give `shiftzoo evaluate` other rows of its domain."
        console.say("\n".join([text, *_not_yet_said(summary["warnings"], console), "", hint]))
        return Comparison(text)
    if summary.get("learner") == "blend":
        if goal is not None:
            raise UserError("A blend is chosen for its goal. For another, run `shiftzoo fit` on it with that --goal.")
        return _report_fit(run, owner, console)
    if not is_study and any(folder.glob("*/results.jsonl")):
        if goal is not None:
            raise UserError("A DomainBed sweep gets no verdict, so --goal does not apply. Leave it out.")
        with console.showing_warnings() as notes:
            results = sweep_results(folder)
        comparison = Comparison(results=results)
        page: dict[str, Any] = {"title": folder.absolute().name, "tables": sweep_tables(results), "notes": notes}
        _write(owner, console, comparison, page, folders_in([folder.absolute()]))
        return comparison

    evidence = study_evidence(folder, selection, goal) if is_study else runs_evidence(folder, goal)
    comparison = analyse(evidence)
    if advice := evidence.recommendation:
        set_against_test_rows(advice, comparison, evidence)
    failures = [[str(value) for value in failure.values()] for failure in evidence.failures]
    page = {
        "title": evidence.title,
        "tables": [main_table(comparison, evidence)],
        "verdict": comparison.verdict,
        "leading": evidence.leading,
        "warnings": [message for message in evidence.warnings if message not in evidence.leading],
        "goal": goal_sentences(comparison, evidence),
        "evidence": evidence,
        "oracle": " Chosen by the oracle." if evidence.selection == "oracle" else "",
        "charts": all_charts(comparison, evidence),
        "heat": _heat_map(comparison, evidence),
        "failures": TextTable(
            "In a study, a setting with a failed run is never chosen.", list(comparison.failures.columns), failures
        ),
        "methods": methods_table(evidence),
        "findings": findings_of(evidence),
        "tested": what_was_tested(evidence),
        "cautions": cautions(comparison, evidence),
    }
    closing = [*_not_yet_said(page["warnings"], console), *evidence.notes, *failure_lines(evidence)]
    closing += ["", *page["leading"], page["goal"], comparison.verdict]
    if advice:
        closing += ["", advice.sentence]
        if advice.command:
            closing += [f"This trains {advice.method} {advice.rows}:", advice.command]
    _write(owner, console, comparison, page, folders_in([folder.absolute(), evidence.settings]), closing)
    return comparison


def _report_suite(
    folder: Path, output: OwnedFolder, console: Console, selection: str | None, goal: str | None
) -> Comparison:
    evidence = suite_evidence(folder, selection, goal)
    tables, summary, best = paper_tables(evidence)
    results = evidence.results.assign(selection=evidence.first.selection)
    comparison = Comparison(
        best, summary, results, evidence.joined("trials"), evidence.joined("failures"), evidence.first.goal
    )
    notes = [*evidence.notes, best] if best else evidence.notes
    page = {"title": ", ".join(results["dataset"].unique()), "tables": tables, "notes": notes}
    hint = f"For a part's own page, run `shiftzoo report` on its folder, such as {evidence.suite.parts[0].path}."
    folders = folders_in([folder.absolute(), *(part.settings for part in evidence.parts.values())])
    _write(output, console, comparison, page, folders, ["", *notes, hint], booktabs_document(tables))
    return comparison


def _report_fit(run: RunFolder, output: OwnedFolder, console: Console) -> Comparison:
    config = run.stored_config() or {}
    page = fit_page(run.path.absolute(), config, run.stored_summary())
    models = page["models"]
    closing = [*page["leading"], page["verdict"], *_not_yet_said(page["warnings"], console), *page["cautions"]]
    console.say("\n".join(["", page["metric"], table(models.header, models.rows), "", *closing]))
    html = rendered("fit.html.jinja", page, folders_in([run.path.absolute(), config]))
    _save(output, console, {"report.html": html.encode(errors="replace")})
    console.say(f"To use the model: {page['commands'][0]}")
    return Comparison(page["verdict"], pd.DataFrame(models.rows, columns=models.header))


def _not_yet_said(warnings: list[str], console: Console) -> list[str]:
    return [f"Warning: {message}" for message in warnings if message not in console.warnings]


def _write(
    output: OwnedFolder,
    console: Console,
    comparison: Comparison,
    page: dict[str, Any],
    folders: set[str],
    closing: Sequence[str] = (),
    latex: str = "",
) -> None:
    """Print the page's tables and the `closing` lines, and write the report's files. None shows the `folders`."""
    tables, opening = page["tables"], []
    if "verdict" in page:
        verdict = f"{page['title']}: {page['verdict']}"
        opening = [*page["leading"], verdict, *page["warnings"], page["goal"], page["tested"]]
    opening = [without_folders(line, folders) for line in opening]
    notes = [markdown_line(without_folders(note, folders)) for note in page.get("notes", ())]
    texts = {
        "report.html": rendered("report.html.jinja", page, folders),
        "results.md": "\n".join([*map(markdown_line, opening), *(table.markdown() for table in tables), *notes]),
        "results.tex": latex or "\n".join(table.latex() for table in tables),
    }
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    files["results.csv"] = as_csv(comparison.results)
    if len(comparison.summary):
        files["summary.csv"] = as_csv(comparison.summary)
    for shown in tables:
        console.say(f"\n{shown.caption}\n\n{table(shown.header, shown.rows)}")
    console.say("\n".join(closing))
    _save(output, console, files)


def _save(output: OwnedFolder, console: Console, files: dict[str, bytes]) -> None:
    paths = {output.path / name: contents for name, contents in files.items()}
    output.check_free(paths)
    try:
        with sole_writer(output.path / "report.html", wait=True):
            output.write_all(paths)
            output.remove(path for path in output.owned("report", "copy of a report") if path not in paths)
    except OSError as error:
        raise UserError(
            f"Cannot write into {output.path}: {error.strerror}. `shiftzoo report` takes another --output."
        ) from None
    console.say(f"\nThe report is {output.path / 'report.html'}")


def _heat_map(comparison: Comparison, evidence: Evidence) -> dict[str, Any]:
    """A row for each group, the hardest first: its name, its size, and each method's score with its shade."""
    results, percent = comparison.results, evidence.task == "classification"
    by_group = results[results["metric"].isin(["acc", "mse"])]
    means = by_group.pivot_table("value", ["test_domain", "group"], "algorithm").reindex(columns=evidence.methods)
    badness = -means.to_numpy() if percent else means.to_numpy()
    excess = np.nan_to_num(badness - np.nanmin(badness))
    shades = np.round(0.7 * excess / (excess.max() or 1), 2)
    repeated = means.index.get_level_values("group").duplicated().any()
    sizes: dict[tuple[str, str], int] = {}
    for domain, truth in evidence.truths.items():
        counts = np.bincount(truth.groups.ravel(), minlength=len(truth.group_names))
        for name, size in zip(truth.group_names, counts, strict=True):
            sizes.setdefault((domain, name), size)
    rows = []
    for i in np.argsort(-np.nanmean(badness, axis=1), kind="stable"):
        domain, name = means.index[i]
        cells = [(number(value, percent), shade) for value, shade in zip(means.iloc[i], shades[i], strict=True)]
        rows.append((f"{domain}: {name}" if repeated else name, sizes[domain, name], cells))
    return {"methods": evidence.methods, "rows": rows}
