"""Pairs each column of labels with its column of scores by name, as `spam` with `spam_score`."""

import re
from collections.abc import Iterable, Iterator, Sequence

from evallog.basics.messages import option
from evallog.basics.wording import listed, quoted
from evallog.errors import InputError
from evallog.inputs.table import UNNAMED, name_key

# The words that stand before or after a label's name in the name of a column.
_LABEL_WORDS = "label y true truth actual target gold is ytrue truelabel groundtruth"
_SCORE_WORDS = (
    "score scores prob proba probs probability p logit conf confidence yscore yprob yproba "
    "predproba predprob ypredproba predictedprobability predictionscore"
)
_DECISION_WORDS = "pred predicted prediction ypred yhat"
# The longest of those words, y_pred_proba, has this many parts.
_MOST_PARTS = 3
_BETWEEN_PARTS = re.compile(r"[\s_.:/-]+|(?<=[a-z])(?=[A-Z])")


def label_score_form() -> str:
    """Return the option that pairs two columns, with placeholders for both."""
    return option("label_score", {"LABEL_COLUMN": "SCORE_COLUMN"})


def _stems(name: str, words: str) -> Iterator[str]:
    """Yield what is left of a column's name without one of the words at either end.

    Longer words are taken off first, so that y_true_spam gives spam before true_spam.
    """
    known, gaps = words.split(), list(_BETWEEN_PARTS.finditer(name))
    for depth in reversed(range(min(_MOST_PARTS, len(gaps)))):
        first, last = gaps[depth], gaps[-1 - depth]
        for word, stem in (
            (name[: first.start()], name[first.end() :]),
            (name[last.end() :], name[: last.start()]),
        ):
            if stem and name_key(word) in known:
                yield stem


def _by_stem(names: Iterable[str], words: str) -> dict[str, list[str]]:
    """Return the columns that have one of the words in their name, by the rest of that name."""
    found: dict[str, list[str]] = {}
    for name in names:
        for key in dict.fromkeys(map(name_key, _stems(name, words))):
            found.setdefault(key, []).append(name)
    return found


def _label_keys(name: str) -> list[str]:
    return [name_key(stem) for stem in (name, *_stems(name, _LABEL_WORDS))]


def pairs(
    labels: Sequence[str], outputs: Sequence[str], same_names: Iterable[str] = ()
) -> dict[str, str]:
    """Return the column of outputs for each column of labels that has one, judging by names.

    A score comes before a predicted class, and both come before a column that merely has the
    label's own name. Only the columns in `same_names` may be paired in that last way. A name that
    fits two partners equally well is an error.
    """
    ranks = [_by_stem(outputs, _SCORE_WORDS), _by_stem(outputs, _DECISION_WORDS)]
    ranks.append({name_key(name): [name] for name in same_names})
    found: dict[str, str] = {}
    for label in labels:
        keys = [] if label.startswith(UNNAMED) else _label_keys(label)
        fitting = next((rank[key] for rank in ranks for key in keys if key in rank), [])
        if len(fitting) > 1:
            raise _ambiguous(f"The scores of {quoted(label)}", fitting)
        if fitting:
            found[label] = fitting[0]
    scores = set(found.values())
    found = {label: name for label, name in found.items() if label == name or label not in scores}
    label_of: dict[str, str] = {}
    for label, name in found.items():
        if label_of.setdefault(name, label) != label:
            raise _ambiguous(f"The labels for {quoted(name)}", [label_of[name], label])
    return found


def _ambiguous(what: str, names: Sequence[str]) -> InputError:
    return InputError(
        f"{what} could be in any of {listed(map(quoted, names))}. Give {label_score_form()} for "
        "each label."
    )


def outputs_alone(names: Sequence[str]) -> dict[str, str]:
    """Return the columns that are named like scores, or else like predictions, by their label."""
    for words in (_SCORE_WORDS, _DECISION_WORDS):
        found: dict[str, str] = {}
        for name in names:
            label = next(_stems(name, words), None)
            if label and found.setdefault(label, name) != name:
                raise _ambiguous(f"The scores of {quoted(label)}", [found[label], name])
        if found:
            return found
    return {}


def label_columns(labels: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """Return the column that holds each label, for the labels that have one among `names`.

    That is the column of the label's own name or, failing that, the only one whose name differs
    by a word such as "label".
    """
    exact = set(names)
    by_key: dict[str, list[str]] = {}
    for name in names:
        by_key.setdefault(name_key(name), []).append(name)
    ranks = (by_key, _by_stem(names, _LABEL_WORDS))
    found = {}
    for label in labels:
        keys = _label_keys(label)
        fitting = next((rank[key] for key in keys for rank in ranks if key in rank), [])
        if label in exact:
            found[label] = label
        elif len(fitting) == 1:
            found[label] = fitting[0]
    # Two labels, such as spam and is_spam, must not both be read from one column.
    owned = {name for label, name in found.items() if label == name}
    return {label: name for label, name in found.items() if label == name or name not in owned}
