"""Filling in the pages' templates, in which all text is escaped."""

from typing import Any

import jinja2


def rendered(template: str, variables: dict[str, Any]) -> str:
    """The page of the file `template` in this folder."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("shiftzoo.report", ""), autoescape=True)
    return environment.get_template(template).render(variables)
