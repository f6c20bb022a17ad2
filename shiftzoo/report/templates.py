"""Filling in the pages' templates, in which all text is escaped."""

from typing import Any

import jinja2

from shiftzoo.core.text import without_folders


def rendered(template: str, variables: dict[str, Any], folders: set[str]) -> str:
    """The page of the file `template` in this folder. Pages are passed on, so no path in it shows the `folders`."""

    def shown(value: Any) -> Any:
        if type(value) is not str or value.startswith("data:image/"):  # the output of a macro is a subclass
            return value
        return without_folders(value, folders)

    loader = jinja2.PackageLoader("shiftzoo.report", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, finalize=shown)
    environment.filters["shown"] = shown
    return environment.get_template(template).render(variables)
