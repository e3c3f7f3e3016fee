"""Sets up Jinja in one way for the report and for the pages of `ui`."""

from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from evallog.basics.wording import visible


class Templates:
    """The templates of one package, in which every value is escaped and shown as plain text."""

    def __init__(self, package: str, filters: Mapping[str, Callable[..., Any]]) -> None:
        self._environment = Environment(
            loader=PackageLoader(package),
            autoescape=True,
            undefined=StrictUndefined,
            finalize=_without_control_codes,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._environment.filters |= filters
        compact = {"separators": (",", ":"), "allow_nan": False}
        self._environment.policies["json.dumps_kwargs"] = compact

    def render(self, template: str, **values: Any) -> Markup:
        return Markup(self._environment.get_template(template).render(values))


def _without_control_codes(value: Any) -> Any:
    return value if isinstance(value, Markup) else visible(str(value))
