"""Makes short names that tell candidates apart, and finds the candidate that a name means."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import compress, repeat
from typing import Any, NamedTuple

from evallog.basics.screen import text_width
from evallog.basics.short_params import (
    CUT,
    STEP_JOIN,
    STEPS,
    initials,
    key_spellings,
    one_line,
    short_keys,
    short_steps,
    shortened_values,
    step_classes,
)
from evallog.basics.values import Json, setting_text, short_text
from evallog.entries.events import RunRecord

# A name of this width fits 80 columns beside its score, the interval and the chance of being best.
_LONGEST = 48
# A judgement: however long a model's own name is, there is room for one param beside it.
_LEAST_ROOM = 20
# Params are rounded to the fewest of these digits that keep names distinct. 17 give any double.
_DIGITS = (3, 4, 6, 17)
# For each param, every candidate's value as text, or None where the candidate's name does not show
# the param. After a large sweep, whole columns are much quicker to work on than single candidates.
_Shown = dict[str, list[str | None]]
_SCALARS = (str, int, float)
# Stands for the value of a param that a candidate does not have.
_NOT_SET = object()
# The key under which a name holds the classes of a pipeline's steps. No param has an empty name.
_CLASSES = ""


class Named(NamedTuple):
    """The facts about a run from which the name of its candidate is made."""

    id: str
    model: str
    params: Json
    model_version: str | None
    rescores: str | None


def differing_params(param_sets: Sequence[Json]) -> list[str]:
    """Return, sorted, the names of the hyperparameters that differ among the given dictionaries."""
    same: set[str] = set().union(*param_sets)
    keys = sorted(same)
    for params in param_sets[1:]:
        same = {key for key in same if not _differ(key, param_sets[0], params)}
        if not same:
            break
    return [key for key in keys if key not in same]


def _differ(key: str, first: Json, second: Json) -> bool:
    if key not in first or key not in second:
        return key in first or key in second
    value, other_value = first[key], second[key]
    if type(value) is type(other_value) and isinstance(value, _SCALARS):
        return bool(value != other_value)
    return setting_text(value) != setting_text(other_value)


def _rounded(values: list[Any], digits: int) -> list[str | None]:
    """Return one param's values as text. A value that recurs, as in a grid, is written once."""

    def text(value: Any) -> str | None:
        return None if value is _NOT_SET else short_text(value, digits)

    types = set(map(type, values))
    if types == {str}:
        return values
    types -= {str, type(None), type(_NOT_SET)}
    if len(types) > 1 or not types <= {int, float, bool}:
        # A list cannot be a key, and True would be taken for 1.
        return list(map(text, values))
    text_of = {value: text(value) for value in set(values)}
    return list(map(text_of.__getitem__, values))


def _texts(param_sets: Sequence[Json], keys: Sequence[str]) -> _Shown:
    """Return the given params of each set as text, rounded as far as keeps the sets distinct."""
    values = {key: list(map(dict.get, param_sets, repeat(key), repeat(_NOT_SET))) for key in keys}

    def rounded(digits: int) -> _Shown:
        return {key: _rounded(column, digits) for key, column in values.items()}

    def shortened(column: list[str | None]) -> list[str | None]:
        short: dict[Any, str] = shortened_values(filter(None, set(column)))
        return list(map(short.get, column, column)) if short else column

    texts = rounded(_DIGITS[0])
    if _variety(texts) < len(param_sets):
        most = _variety(rounded(_DIGITS[-1]))
        texts = next(found for found in map(rounded, _DIGITS) if _variety(found) == most)
    return {key: shortened(column) for key, column in texts.items()}


def _by_candidate(shown: _Shown) -> Iterator[tuple[str | None, ...]]:
    return zip(*shown.values(), strict=True)


def _variety(shown: _Shown) -> int:
    """Return how many candidates the params tell apart."""
    return len(set(_by_candidate(shown)))


def _keys_by_candidate(shown: _Shown) -> list[tuple[str, ...]]:
    """Return, for each candidate, the names of the params that it shows."""
    if all(map(all, shown.values())):
        return [tuple(shown)] * len(next(iter(shown.values())))
    present = ([text is not None for text in column] for column in shown.values())
    patterns = list(zip(*present, strict=True))
    keys_of = {pattern: tuple(compress(shown, pattern)) for pattern in set(patterns)}
    return list(map(keys_of.__getitem__, patterns))


def _same_keys_for_all(texts: _Shown) -> Iterator[_Shown]:
    """Yield all the params, and then the fewest that still keep the candidates apart."""
    yield texts
    # Of many params, those with the most different values tell the candidates apart best.
    by_variety = sorted(texts, key=lambda key: -len(set(texts[key])))
    most = _variety(texts)
    for count in range(2, len(texts)):
        fewer = {key: column for key, column in texts.items() if key in by_variety[:count]}
        if _variety(fewer) == most:
            yield fewer
            return


def _only_what_tells_apart(texts: _Shown) -> _Shown:
    """Keep, for each candidate on its own, a few params that no other candidate has together."""
    settings = [
        [(key, text) for key, text in zip(texts, own, strict=True) if text is not None]
        for own in _by_candidate(texts)
    ]
    holders: dict[tuple[str, str], set[int]] = defaultdict(set)
    for position, own in enumerate(settings):
        for setting in own:
            holders[setting].add(position)
    everyone = set(range(len(settings)))
    shown: _Shown = {key: [None] * len(settings) for key in texts}
    for position, own in enumerate(settings):
        # A pipeline's steps say more than any of their params. Of those, the rarest come first.
        in_order = sorted(own, key=lambda pair: (pair[0] != _CLASSES, len(holders[pair])))
        alike = everyone
        for key, text in in_order:
            if len(fewer := alike & holders[key, text]) < len(alike):
                alike = fewer
                shown[key][position] = text
    return shown


def _spelled(shown: _Shown, *, abbreviate: bool = False) -> list[tuple[str, ...]]:
    """Write each candidate's params as words such as depth=4, without pipeline prefixes.

    A prefix stays where it is all that tells two params of a candidate, or two candidates, apart.
    """

    @cache
    def starts(keys: tuple[str, ...]) -> dict[str, str]:
        names = short_keys(keys)
        if abbreviate and len(set(map(initials, names.values()))) == len(names):
            names = {key: initials(name) for key, name in names.items()}
        return {key: "" if key == _CLASSES else f"{name}=" for key, name in names.items()}

    def words(starts_by_candidate: list[dict[str, str]]) -> list[tuple[str, ...]]:
        columns = (
            [
                "" if text is None else own[key] + text
                for own, text in zip(starts_by_candidate, column, strict=True)
            ]
            for key, column in shown.items()
        )
        with_gaps = zip(*columns, strict=True)
        return [tuple(filter(None, own)) if "" in own else own for own in with_gaps]

    keys = _keys_by_candidate(shown)
    if keys.count(keys[0]) == len(keys):
        return words([starts(keys[0])] * len(keys))
    spelled = words(list(map(starts, keys)))
    if len(set(spelled)) == _variety(shown):
        return spelled
    return words([starts(tuple(set().union(*keys)))] * len(keys))


def _settings(param_sets: Sequence[Json], room: int) -> list[tuple[str, ...]]:
    """Return the words that tell each set of one model's params apart, in `room` if possible."""
    if not (keys := differing_params(param_sets)):
        return [()] * len(param_sets)
    texts = _texts(param_sets, keys)
    if STEPS in keys and any(pipelines := list(map(step_classes, param_sets))):
        classes = [word or None for word in short_steps(pipelines)]
        others = [None if word else text for word, text in zip(classes, texts[STEPS], strict=True)]
        texts = {_CLASSES: classes} | texts | {STEPS: others}
    for shown in _same_keys_for_all(texts):
        # If the first name is too long even by itself, the others need not be spelled.
        first = {key: column[:1] for key, column in shown.items()}
        if _fit(_spelled(first), room) and _fit(words := _spelled(shown), room):
            return words
    fewest = _only_what_tells_apart(texts)
    choices = [_spelled(texts), _spelled(fewest), _spelled(fewest, abbreviate=True)]
    if len(set(_keys_by_candidate(texts))) == 1:
        # The candidates of a sweep have the same params, and are easier to read if spelled alike.
        for alike in (_spelled(texts, abbreviate=True), *choices[1:]):
            if _fit(alike, room):
                return alike
    return [
        next((own for own in forms if _length(own) <= room), forms[-1])
        for forms in zip(*choices, strict=True)
    ]


def _length(words: Sequence[str]) -> int:
    """Return the columns that some words take, with a space before each."""
    return 1 + text_width(" ".join(words)) if words else 0


def _fit(names: Iterable[Sequence[str]], room: int) -> bool:
    return max(map(_length, names)) <= room


def _version(run: RunRecord | Named) -> tuple[str, ...]:
    version = (run.model_version,) if run.model_version else ()
    return (*version, "(rescored)") if run.rescores else version


def _names(runs: Sequence[RunRecord | Named]) -> list[str]:
    """Return the names of one model's candidates. A run's id stands in where params cannot."""
    model, versions = runs[0].model, list(map(_version, runs))
    taken = text_width(model) + max(map(_length, set(versions)))
    room = max(_LONGEST - taken, _LEAST_ROOM)
    settings = _settings([run.params for run in runs], room)
    plain = [
        " ".join((model, *own, *version)) for own, version in zip(settings, versions, strict=True)
    ]
    times, names = Counter(plain), []
    if len(times) == len(plain) and max(map(text_width, plain)) <= text_width(model) + room:
        return plain
    for name, words, run in zip(plain, settings, runs, strict=True):
        if times[name] == 1 and _length(words) <= room:
            names.append(name)
            continue
        by_id = f"(run {run.id})"
        while words and _length([*words, by_id]) > room:
            words = words[:-1]
        names.append(" ".join([model, *words, *_version(run), by_id]))
    return names


def candidate_names(runs: Sequence[RunRecord | Named]) -> list[str]:
    """Return a distinct name for each run: its model, the params that differ, and its version."""
    namesakes = defaultdict(list)
    for run in runs:
        namesakes[run.model].append(run)
    if len(namesakes) == 1:
        return _names(runs)
    by_model = {model: iter(_names(own)) for model, own in namesakes.items()}
    names = [next(by_model[run.model]) for run in runs]
    # A model may be called what another model's candidate is.
    times = Counter(names)
    return [
        name if times[name] == 1 else f"{name} (run {run.id})"
        for name, run in zip(names, runs, strict=True)
    ]


def runs_named(name: str, runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Return the runs that a display name, such as "gbm depth=4 rate=0.1", refers to.

    The name may give the params shortened or in full, since what is shortened depends on the
    other candidates of the ranking that printed the name.
    """
    names = candidate_names(runs)
    exact = [
        run
        for run, own_name in zip(runs, names, strict=True)
        if own_name == name or name.endswith(f" (run {run.id})")
    ]
    return exact or [
        run
        for run in runs
        if name.startswith(f"{run.model} ") and _describes(name.removeprefix(run.model), run)
    ]


def _describes(words: str, run: RunRecord) -> bool:
    """Return whether text such as " depth=4 rate=0.1" holds nothing but params that a run has."""
    if not words:
        return True
    first_word = words[1:].partition(" ")[0]
    if set(first_word.split(STEP_JOIN)) <= set(step_classes(run.params)):
        return _describes(words[1 + len(first_word) :], run)
    for key, value in run.params.items():
        for spelling in {*key_spellings(key), *map(initials, key_spellings(key))}:
            if words.startswith(start := f" {spelling}="):
                rest = words.removeprefix(start)
                if any(_describes(rest[end:], run) for end in _ends_of_value(rest, value)):
                    return True
    return False


def _ends_of_value(text: str, value: Any) -> Iterator[int]:
    """Yield the length of each start of a text that spells a value: whole, rounded or cut."""
    spellings = {short_text(value, digits) for digits in _DIGITS}
    spellings |= set(map(one_line, spellings))
    for end in [*(space.start() for space in re.finditer(" ", text)), len(text)]:
        given = text[:end]
        before, after = given.startswith(CUT), given.endswith(CUT)
        excerpt = f"{'.*' if before else ''}{re.escape(given.strip(CUT))}{'.*' if after else ''}"
        is_cut = (before or after) and any(re.fullmatch(excerpt, whole) for whole in spellings)
        if given in spellings or is_cut:
            yield end
