"""Write the pages in docs/reference/ from the code's declarations and docstrings.

    python docs/make_reference.py

A docstring's section such as `Args:` becomes a table, and its `Example:` a block of code. A test fails if a page is out
of date. The leaderboard is not among these pages: benchmarks/leaderboard.py prints its table.
"""

import argparse
import ast
import contextlib
import importlib
import inspect
import io
import pkgutil
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from shiftzoo.cli.flags import Parser
from shiftzoo.cli.main import COMMANDS, main
from shiftzoo.config import SETTINGS
from shiftzoo.conformance.report import CHECKS
from shiftzoo.core.hparams import declared
from shiftzoo.core.model_names import learners
from shiftzoo.core.text import summary_of
from shiftzoo.evaluation.metrics.base import METRICS
from shiftzoo.models.networks import MODELS
from shiftzoo.models.pretrained import backbone
from shiftzoo.optim.optimizers import OPTIMIZERS
from shiftzoo.optim.schedulers import SCHEDULERS

NOTICE = "`python docs/make_reference.py` writes this page from the code."
PUBLIC_NAMES = {
    "shiftzoo": "train compare fit evaluate adapt load_run Run ShiftClassifier ShiftRegressor AutoShiftClassifier "
    "AutoShiftRegressor "
    "Callback dataset check UserError RunFailed",
    "shiftzoo.algorithms": "SingleModelAlgorithm hparam override Uniform LogUniform Choice Needs ByRow "
    "MultiModelAlgorithm Player StagedAlgorithm",
    "shiftzoo.config": "Config",
    "shiftzoo.core": "groups",
    "shiftzoo.models.stages": "Stages",
    "shiftzoo.evaluation.metrics": "metric",
    "shiftzoo.learners.table": "TableLearner Arrays",
    "shiftzoo.predictors.table": "TablePredictor as_logits",
}
WITH_MEMBERS = ["Run", "Callback", "Needs", "Arrays", "groups"]
"""The public names whose fields and functions are listed too."""
FORMATS = {
    "A run's folder": "runs",
    "The algo log": "algorithms.base.group_log",
    "The eval log": "evaluation.metrics",
    "Predictions and groups": "runs.prediction_files",
    "The summary": "runs.record",
    "A study's folder": "study",
    "A study of several parts": "study.suite",
    "An evaluation": "report.monitoring_files",
    "An ONNX export": "predictors.onnx.assembly",
}
"""The modules whose docstrings describe a file, under their headings."""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def markdown(docstring: str | None) -> Iterator[str]:
    """A docstring's paragraphs as blocks of Markdown."""
    for paragraph in inspect.cleandoc(docstring or "").split("\n\n"):
        title, _, body = paragraph.partition(":\n    ")
        if not body or "\n" in title:
            yield paragraph
        elif title == "Example":
            yield f"```pycon\n{textwrap.dedent('    ' + body)}\n```"
        elif title == "Returns":
            yield f"It returns {body[0].lower()}{body[1:]}"
        else:
            entries = [entry.split(": ", 1) for entry in re.sub(r"\n {8}", " ", body).split("\n    ")]
            rows = [[quoted(name.split(", ")), text] for name, text in entries]
            yield table([{"Args": "Argument"}.get(title, title), "Meaning"], rows)


def quoted(names: Iterable[str]) -> str:
    return re.sub(r"\([^()]*\)", lambda call: call[0].replace("`", ""), ", ".join(f"`{name}`" for name in names))


def keywords(function: Any) -> str:
    """The keyword-only arguments of a function, with their defaults."""
    parameters = inspect.signature(function).parameters.values()
    options = [parameter for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    return quoted(
        option.name if option.default in (option.empty, None, []) else f"{option.name}={typed(option.default)}"
        for option in options
    )


def typed(value: Any) -> str:
    """A value as it is typed on the command line."""
    return ",".join(map(typed, value)) if isinstance(value, list) else str(value).lower()


# Flags.


def parser_of(command: str) -> Parser:
    """The parser that a command builds, caught just before it would read its arguments."""
    catching = mock.patch.object(Parser, "flags_and_others", autospec=True, side_effect=SystemExit)
    with catching as parse, contextlib.suppress(SystemExit):
        importlib.import_module(f"shiftzoo.cli.{COMMANDS[command][0]}").main([])
    return parse.call_args.args[0]


def flags_of(parser: Parser) -> dict[str, str]:
    """The help of each flag that `--help-all` shows."""
    helps = {action: parser.more_help.get(action, action.help) for action in parser._actions}
    shown = [action for action, help in helps.items() if action.option_strings and help != argparse.SUPPRESS]
    return {action.dest: helps[action] for action in shown if not action.dest.startswith("help")}


def flags_page() -> Iterator[str]:
    yield "# Flags"
    yield (
        f"{NOTICE} Flags take underscores or dashes, and a true/false flag may stand alone. In Python each is a "
        "keyword. The exit status is 0 when a command is done, 2 for bad input, and 1 for anything else."
    )
    settings = flags_of(parser_of("train"))
    yield "## Commands"
    for command in COMMANDS:
        parser = parser_of(command)
        flags = flags_of(parser)
        own = {name: help for name, help in flags.items() if name not in SETTINGS or help != settings[name]}
        shared = [name for name in SETTINGS if name in flags and name not in own]
        lacking = [f"--{name}" for name in SETTINGS if name not in flags]
        yield from [f"### {command}", f"`{parser.usage}`", str(parser.description)]
        yield table(["Flag", "Effect"], [[f"`--{name}`", help] for name, help in own.items()])
        if len(shared) > len(lacking):
            yield "It takes all the [settings](#settings)" + (f" but {quoted(lacking)}." if lacking else ".")
        elif shared:
            yield f"It also takes these [settings](#settings): {quoted(f'--{name}' for name in shared)}."
    yield "## Settings"
    for section in dict.fromkeys(field.metadata["section"] for field in SETTINGS.values()):
        names = [name for name, field in SETTINGS.items() if field.metadata["section"] == section]
        yield f"### {section.capitalize()}"
        yield table(["Flag", "Effect"], [[f"`--{name}`", settings[name]] for name in names])
    yield from _models()
    yield "## Optimizers and schedules"
    optimizers = [[f"`{name}`", keywords(options)] for name, (_, options) in OPTIMIZERS.items()]
    yield table(["`--optimizer`", "`--optimizer_kwargs`"], optimizers)
    schedules = [[f"`{name}`", SCHEDULERS[name].interval, keywords(SCHEDULERS[name].build)] for name in SCHEDULERS]
    yield table(["`--scheduler`", "It steps with each", "`--scheduler_kwargs`"], schedules)
    yield "## Checks"
    yield table(["`check --only`", "What it does"], [[f"`{name}`", summary_of(run)] for name, run in CHECKS.items()])


def _models() -> Iterator[str]:
    yield "## Models"
    networks = [[f"`{name}`", MODELS[name].summary, keywords(MODELS[name].featurizer)] for name in MODELS]
    yield table(["`--model`", "Network", "`--model_kwargs`"], networks)
    yield _options_of(MODELS["mlp"].featurizer)
    for name in learners():
        yield from [f"### {name}", summary_of(learners()[name])]
        specs = declared(learners()[name])
        rows = [[f"`{key}`", typed(spec.default), str(spec.search or ""), spec.help] for key, spec in specs.items()]
        if rows:
            yield table(["`--model_kwargs`", "Default", "Search", "Meaning"], rows)
    yield from ["### Pretrained networks", f"Their `--model_kwargs` are {keywords(backbone)}."]
    yield _options_of(backbone)


def _options_of(function: Any) -> str:
    """The table of the section `Options:`, with which its docstring ends."""
    return list(markdown(function.__doc__))[-1]


# Files and columns.


def files_page() -> Iterator[str]:
    yield from ["# Files and columns", NOTICE]
    for heading, module in FORMATS.items():
        yield f"## {heading}"
        yield from markdown(importlib.import_module(f"shiftzoo.{module}").__doc__)
        if module == "evaluation.metrics":
            yield table(["Metric", "Targets", "Logged", "Meaning"], map(_metric_row, METRICS.values()))


def _metric_row(score: Any) -> list[str]:
    logged = "on request" if not score.is_logged else "overall and by cell" if score.by_group else "overall"
    return [f"`{score.stem}{score.ending}`", ", ".join(score.tasks), logged, summary_of(score.function)]


# Python.


def public_objects() -> dict[str, Any]:
    """What the manual promises, by its full name."""
    full_names = [f"{module}.{name}" for module, names in PUBLIC_NAMES.items() for name in names.split()]
    return {name: pkgutil.resolve_name(name) for name in full_names}


def python_page() -> Iterator[str]:
    yield from ["# Python reference", f"{NOTICE} The tests run its examples."]
    for full_name, public in public_objects().items():
        name = full_name.rpartition(".")[2]
        yield from [f"## {name}", f"`{full_name}{_arguments(public)}`", *markdown(public.__doc__)]
        if name in WITH_MEMBERS:
            yield from _members(name, public)
    yield "## Your own network"
    yield from markdown(importlib.import_module("shiftzoo.models.own").__doc__)
    yield "## Your own estimator"
    yield from markdown(importlib.import_module("shiftzoo.learners.estimator").__doc__)


def _arguments(public: Any) -> str:
    """The arguments of a function or an estimator, without their annotations."""
    if not inspect.isfunction(public) and "Shift" not in public.__name__:
        return ""
    signature = inspect.signature(public)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    bare = [p.replace(default=...) if isinstance(p.default, dict) else p for p in bare if p.name != "self"]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty)).replace("Ellipsis", "...")


def _members(name: str, public: Any) -> Iterator[str]:
    """A table of the fields and functions that have a docstring, and then in full those that have a long one."""
    tree = ast.parse(inspect.getsource(public))
    body = tree.body if inspect.ismodule(public) else tree.body[0].body
    rows, long = [], []
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign) and isinstance(following, ast.Expr):
            rows.append([f"`{node.target.id}`", " ".join(following.value.value.split())])
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_") and ast.get_docstring(node):
            call, docstring = node.name + _arguments_of(getattr(public, node.name)), ast.get_docstring(node)
            if "\n" in docstring:
                long += [f"### {name}.{node.name}", f"`{call}`", *markdown(docstring)]
            else:
                rows.append([f"`{call}`", docstring])
    yield from [table(["Member", "Meaning"], rows), *long]


def _arguments_of(member: Any) -> str:
    return _arguments(member) if inspect.isfunction(member) else ""


def algorithms_page() -> Iterator[str]:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["list", "algorithms", "--markdown"])
    yield printed.getvalue().rstrip("\n")


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    makers = {"algorithms": algorithms_page, "flags": flags_page, "files": files_page, "python": python_page}
    return {f"{name}.md": "\n\n".join(make()) + "\n" for name, make in makers.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / "reference" / name).write_text(text, encoding="utf-8")
