"""Names options the way the caller writes them, and passes notes and warnings to the caller.

The same option is `--label-col` on the command line and `label_col=` in Python. A message is
therefore built from parts: its sentences as plain text, and each option through `option`.
"""

import json
import logging
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

on_command_line: ContextVar[bool] = ContextVar("on_command_line", default=False)
_as_fields: ContextVar[bool] = ContextVar("as_fields", default=False)

# A repeatable flag is singular where its keyword is plural.
_SINGULAR_FLAGS = {"params": "param", "tags": "tag"}


class Placeholder(str):
    """A word such as NAME or FILE that stands for a value which the user must fill in."""


OptionValue = str | float | bool | Mapping[str, str]


def flag_of(keyword: str) -> str:
    """Return the command line's flag for a keyword of `Log`: `label_col` gives --label-col."""
    return "--" + _SINGULAR_FLAGS.get(keyword, keyword).replace("_", "-")


def option(keyword: str, value: OptionValue | None = None) -> str:
    """Spell an option for the present caller, with its value if one is given.

    `option("sheet", "Q1")` is `--sheet Q1` on the command line and `sheet="Q1"` in Python. Give
    True for a switch. Call this while the message is built, never when a module is imported,
    because the caller is not known before then.
    """
    if _as_fields.get():
        return keyword if value is None or value is True else f"{keyword} {value}"
    if on_command_line.get():
        return _as_flag(keyword, value)
    if value is None:
        # Inside a sentence, a keyword such as `test` would pass for an ordinary word.
        return keyword if "_" in keyword else f"`{keyword}`"
    if isinstance(value, Placeholder | bool):
        return f"{keyword}={value}"
    return f"{keyword}={json.dumps(value, ensure_ascii=False)}"


def options(**values: OptionValue) -> str:
    """Spell several options with their values, as the present caller would write them in a row."""
    separator = " " if on_command_line.get() else ", "
    return separator.join(option(keyword, value) for keyword, value in values.items())


@contextmanager
def naming_fields() -> Iterator[None]:
    """Spell options as plain field names, for values that came from a file or a form."""
    token = _as_fields.set(True)
    try:
        yield
    finally:
        _as_fields.reset(token)


def _as_flag(keyword: str, value: OptionValue | None) -> str:
    flag = flag_of(keyword)
    if value is None or value is True:
        return flag
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {shlex.quote(f'{key}={item}')}" for key, item in value.items())
    if isinstance(value, Placeholder):
        return f"{flag} {value}"
    return f"{flag} {shlex.quote(str(value))}"


_QUOTED = r"""(?<!\w)'(?:[^'\\\n]|\\.)*'|(?<!\w)"(?:[^"\\\n]|\\.)*\""""
_PAIR = r"[\w.]+=(?:[\w%]+(?:\.\w+)*)?"
_VALUE = rf"{_QUOTED}|{_PAIR}|(?:[A-Z]+|\d+(?:\.\d+)?|[a-z]+_[a-z_]+|validation|test)(?![\w=])"
# A command to copy, or the user's own text; else a flag, its value, and whether a flag is next.
_FLAG = re.compile(
    rf"^  .*|`[^`]*`|{_QUOTED}|(?<![^\s(])--([a-z][a-z-]*[a-z])(?![\w/=-]|\.\w)"
    rf"(?: ({_VALUE}))?(?=( --[a-z]| must )?)",
    re.M,
)
_PLURALS = {"param": "params", "tag": "tags"}
# The keywords of `Log`, by what they take. A test holds them to its signatures.
_SWITCHES = """across by_line drop_missing dry_run lower_is_positive no_browser recompute
    require_better require_blind require_verified retracted score_is_confidence skip_malformed"""
_DICTS = """class_score default map map_class params tags"""
_OTHERS = """abstain alerts alias amend artifact artifact_sha256 as_of audit_found audited batch
    before beta cluster_col columns confirmed cost_fn cost_fp count_col cv date_format days db
    deploy_prevalence draws encoding events events_per_day experiment fail_on fn fold_col fp
    from_experiment group_col groups head header host id_col kind label_col limit max_alerts_per_day
    max_test_looks metric min_precision min_recall min_specificity missed missing model
    model_version note path plan_version port positive precision prediction_col predictions
    prevalence promote_on rationale reason recall recall_confidence repeat_col save score_col seed
    sheet since sort split split_col support test test_set threshold threshold_from threshold_source
    tn tp truth unset validation weight_col where"""
KEYWORDS = f"{_SWITCHES} {_DICTS} {_OTHERS}".split()


def for_caller(message: str) -> str:
    """Messages are written with flags. In Python, --label-col becomes label_col."""
    return message if on_command_line.get() else _FLAG.sub(_as_keyword, message)


def _as_keyword(found: re.Match[str]) -> str:
    flag, value, following = found.groups("")
    keyword = _PLURALS.get(flag, flag).replace("-", "_")
    if keyword not in KEYWORDS:
        return found[0]
    comma = "," * following.startswith(" --")
    if keyword in _DICTS.split() and "=" in value:
        key, _, item = value.strip("'\"").partition("=")
        return f'{keyword}={{"{key}": "{item}"}}{comma}'
    if value:
        return f'{keyword}="{value}"{comma}' if value[0].islower() else f"{keyword}={value}{comma}"
    if keyword in _SWITCHES.split() and following != " must ":
        return f"{keyword}=True{comma}"
    # Inside a sentence, a keyword such as `test` would pass for a word.
    return (keyword if "_" in keyword or not found.start() else f"`{keyword}`") + comma


def inform(message: str) -> None:
    """Tell the caller something harmless, through the logger named evallog."""
    logging.getLogger("evallog").info("%s", for_caller(message))


def warn(message: str) -> None:
    """Warn the caller, through the logger named evallog."""
    logging.getLogger("evallog").warning("%s", for_caller(message))
