"""Makes short names that tell candidates apart, and finds the candidate that a name means."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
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
    short_values,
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
# For each candidate, the params that its name shows, with their values as text.
_Shown = Sequence[dict[str, str]]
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
    same = {key for params in param_sets for key in params}
    keys = sorted(same)
    for params in param_sets[1:]:
        same = {key for key in same if not _differ(key, param_sets[0], params)}
    return [key for key in keys if key not in same]


def _differ(key: str, first: Json, second: Json) -> bool:
    if key not in first or key not in second:
        return key in first or key in second
    value, other_value = first[key], second[key]
    if type(value) is type(other_value) and isinstance(value, str | int | float):
        return bool(value != other_value)
    return setting_text(value) != setting_text(other_value)


def _texts(param_sets: Sequence[Json], keys: Sequence[str]) -> list[dict[str, str]]:
    """Return the given params of each set as text, rounded as far as keeps the sets distinct."""

    def rounded(digits: int) -> list[dict[str, str]]:
        return [
            {key: short_text(params[key], digits) for key in keys if key in params}
            for params in param_sets
        ]

    texts = rounded(_DIGITS[0])
    if _variety(texts) < len(texts):
        most = _variety(rounded(_DIGITS[-1]))
        texts = next(found for found in map(rounded, _DIGITS) if _variety(found) == most)
    short = {key: short_values({own[key] for own in texts if key in own}) for key in keys}
    return [{key: short[key][text] for key, text in own.items()} for own in texts]


def _variety(texts: Sequence[dict[str, str]]) -> int:
    return len({tuple(own.items()) for own in texts})


def _same_keys_for_all(texts: _Shown, keys: Sequence[str]) -> Iterator[_Shown]:
    """Yield all the params, and then the fewest that still keep the candidates apart."""
    yield texts
    # Of many params, those with the most different values tell the candidates apart best.
    by_variety = sorted(keys, key=lambda key: -len({own.get(key) for own in texts}))
    most = _variety(texts)
    for count in range(2, len(keys)):
        chosen = set(by_variety[:count])
        fewer = [{key: text for key, text in own.items() if key in chosen} for own in texts]
        if _variety(fewer) == most:
            yield fewer
            return


def _only_what_tells_apart(texts: _Shown) -> _Shown:
    """Keep, for each candidate on its own, a few params that no other candidate has together."""
    holders: dict[tuple[str, str], set[int]] = defaultdict(set)
    for position, own in enumerate(texts):
        for setting in own.items():
            holders[setting].add(position)
    shown = []
    for own in texts:
        # A pipeline's steps say more than any of their params. Of those, the rarest come first.
        in_order = sorted(own.items(), key=lambda pair: (pair[0] != _CLASSES, len(holders[pair])))
        alike, kept = set(range(len(texts))), set()
        for key, text in in_order:
            if len(fewer := alike & holders[key, text]) < len(alike):
                alike = fewer
                kept.add(key)
        shown.append({key: text for key, text in own.items() if key in kept})
    return shown


def _spelled(shown: _Shown, *, abbreviate: bool = False) -> list[list[str]]:
    """Write each candidate's params as words such as depth=4, without pipeline prefixes.

    A prefix stays where it is all that tells two params of a candidate, or two candidates, apart.
    """

    def words(own: dict[str, str], names: dict[str, str]) -> list[str]:
        if abbreviate and len(set(map(initials, names.values()))) == len(names):
            names = {key: initials(name) for key, name in names.items()}
        return [text if key == _CLASSES else f"{names[key]}={text}" for key, text in own.items()]

    spelled = [words(own, short_keys(own)) for own in shown]
    if len(set(map(tuple, spelled))) == _variety(shown):
        return spelled
    among_all = short_keys({key for own in shown for key in own})
    return [words(own, among_all) for own in shown]


def _settings(param_sets: Sequence[Json], room: int) -> list[list[str]]:
    """Return the words that tell each set of one model's params apart, in `room` if possible."""
    keys = differing_params(param_sets)
    texts = _texts(param_sets, keys)
    pipelines = list(map(step_classes, param_sets))
    if STEPS in keys and any(pipelines):
        keys = [_CLASSES, *keys]
        for position, classes in enumerate(short_steps(pipelines)):
            if classes:
                del texts[position][STEPS]
                texts[position] = {_CLASSES: classes} | texts[position]
    for shown in _same_keys_for_all(texts, keys):
        words = _spelled(shown)
        if all(_length(own) <= room for own in words):
            return words
    fewest = _only_what_tells_apart(texts)
    choices = [_spelled(texts), _spelled(fewest), _spelled(fewest, abbreviate=True)]
    if len({tuple(own) for own in texts}) == 1:
        # The candidates of a sweep have the same params, and are easier to read if spelled alike.
        for alike in (_spelled(texts, abbreviate=True), *choices[1:]):
            if all(_length(own) <= room for own in alike):
                return alike
    return [
        next((own for own in forms if _length(own) <= room), forms[-1])
        for forms in zip(*choices, strict=True)
    ]


def _length(words: Sequence[str]) -> int:
    return sum(1 + text_width(word) for word in words)


def _version(run: RunRecord | Named) -> list[str]:
    return list(filter(None, [run.model_version, run.rescores and "(rescored)"]))


def _names(runs: Sequence[RunRecord | Named]) -> list[str]:
    """Return the names of one model's candidates. A run's id stands in where params cannot."""
    model = runs[0].model
    taken = text_width(model) + max(_length(_version(run)) for run in runs)
    room = max(_LONGEST - taken, _LEAST_ROOM)
    settings = _settings([run.params for run in runs], room)
    plain = [
        " ".join([model, *own, *_version(run)]) for own, run in zip(settings, runs, strict=True)
    ]
    times, names = Counter(plain), []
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
