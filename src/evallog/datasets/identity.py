"""The one place that says whether two sets, or two sets of scores, are the same."""

import base64
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple, Self

from evallog.basics.wording import listed, quoted
from evallog.entries.events import DataSet, RunRecord, Submission

SKETCH_SIZE = 128
_ITEM = re.compile(b"(?s).{6}")
_KNOWN_BY = ("ids", "order", "row numbers", "totals")
_MISORDERED_PAIRS = 100

# A set's fingerprint, and what tells its weights from others.
SetKey = tuple[str, str | None]


def sketch_items(sketch: str) -> list[bytes]:
    return _ITEM.findall(base64.b64decode(sketch))


def _mostly_within(ours: str, theirs: str) -> bool:
    own, other = sketch_items(ours), sketch_items(theirs)
    # Above a full sketch's last hash, nothing is known about that set.
    known = own if len(other) < SKETCH_SIZE else [each for each in own if each <= other[-1]]
    enough = len(known) >= min(12, math.ceil(len(own) / 2))
    return enough and len(set(known) & set(other)) > len(known) / 2


def shares_most(ours: DataSet | None, theirs: DataSet | None, kind: str) -> bool:
    """Whether most of our ids, or scores, are also theirs."""
    own, other = (each and each.sketches.get(kind) for each in (ours, theirs))
    return bool(own and other and _mostly_within(own, other))


def may_share_rows(ours: DataSet, theirs: DataSet) -> bool:
    """Whether the samples of their ids or scores meet at all, or their labels run alike."""
    own, other = (
        {item for kind in ("ids", "scores") for item in sketch_items(each.sketches.get(kind, ""))}
        for each in (ours, theirs)
    )
    return bool(own & other) or ours.fingerprint == theirs.fingerprint or same_rows(ours, theirs)


def same_rows(test: DataSet, validation: DataSet) -> bool:
    """What can be told without the rows. Ids alone may recur, and sorted labels coincide."""
    if shares_most(test, validation, "scores"):
        return True
    if "ids" in test.sketches:
        return test.fingerprint == validation.fingerprint
    return "order" in test.sketches and test.sketches["order"] == validation.sketches.get("order")


def ranking_of(run: RunRecord) -> Hashable:
    """Equal where scores order one set alike. Two nearly perfect models may do so by chance."""
    area, precision = run.measurement.roc_auc, run.measurement.average_precision
    pairs = run.measurement.rows**2 * run.totals.prevalence * (1 - run.totals.prevalence)
    if area is None or precision is None or (1 - area) * pairs < _MISORDERED_PAIRS:
        return run.id
    return _size(run), round(area, 12), round(precision, 12)


def _size(run: RunRecord) -> tuple[int, int]:
    return round(run.measurement.rows), round(run.totals.support)


class RankedSets:
    """The strict sense of "same": on which rows, with which weights, each run may be ranked."""

    def __init__(self, runs: Iterable[RunRecord]) -> None:
        # By name and by size, each set that is known row by row, and whether it is weighted.
        self._known: dict[Hashable, dict[SetKey, bool]] = defaultdict(dict)
        # Retracted runs count, or a retraction would hand the totals to the other set.
        for run in runs:
            for key in () if run.data.summary else _name_and_size(run):
                self._known[key][_own_set(run)] = run.weighted

    def of(self, run: RunRecord) -> SetKey:
        """Bare totals join known rows only where just one set fits."""
        fitting = self._fitting(run)
        return fitting[0] if len(fitting) == 1 else _own_set(run)

    def ambiguity(self, run: RunRecord) -> str | None:
        """Why bare totals are ranked with none of the sets that they fit."""
        fitting = self._fitting(run)
        if len(fitting) < 2:
            return None
        name = run.data.name
        shared = f"the name {quoted(name)}" if name else "the same rows and support"
        names = listed(dict.fromkeys(fingerprint for fingerprint, _ in fitting), 4)
        return (
            f"ambiguous between {len(fitting)} {run.split} sets with {shared} ({names}); totals "
            "join a set by a --test-set name that only it has"
        )

    def _fitting(self, run: RunRecord) -> list[SetKey]:
        if not self._known or not run.data.summary:
            return []
        known = self._known.get(_name_and_size(run)[0], {})
        # Counts do not say whether they are sums of weights, so their name alone must do.
        unsaid = run.basis in ("counts", "rates")
        return [key for key, weighted in known.items() if unsaid or weighted == run.weighted]


def _own_set(run: RunRecord) -> SetKey:
    return run.data.fingerprint, (run.data.weights or _total_weight(run)) if run.weighted else None


def _total_weight(run: RunRecord) -> str | None:
    """All that tells the weights of counted rows apart, since they have no digest."""
    return f"{run.measurement.total_weight:.9g}" if run.weighted else None


def _name_and_size(run: RunRecord) -> list[Hashable]:
    size = (run.split, _size(run), _total_weight(run))
    return [(run.split, run.data.name), size] if run.data.name else [size]


class _SketchIndex:
    """Most hashes are in one sketch only, and a list for each would busy the garbage collector."""

    def __init__(self) -> None:
        self._last: dict[bytes, str] = {}
        self._earlier: dict[bytes, list[str]] = defaultdict(list)

    def add(self, sketch: str) -> None:
        items = dict.fromkeys(sketch_items(sketch), sketch)
        for item in items.keys() & self._last.keys():
            self._earlier[item].append(self._last[item])
        self._last |= items

    def near(self, sketch: str) -> set[str]:
        # A set that holds most of ours all but surely holds one of our first few hashes.
        known = self._last.keys() & sketch_items(sketch)[:24]
        return {each for item in known for each in (self._last[item], *self._earlier.get(item, ()))}


class SeenSets:
    """The loose sense: whether some run has seen a set, be it renamed, trimmed or counted."""

    def __init__(self, runs: Iterable[RunRecord]) -> None:
        self._first: dict[Hashable, RunRecord] = {}
        self._sketches = {"ids": _SketchIndex(), "scores": _SketchIndex()}
        self._by_ranking: dict[Hashable, list[RunRecord]] = defaultdict(list)
        self._outlined: dict[Hashable, list[RunRecord]] = defaultdict(list)
        for run in runs:
            if tested := run.tested:
                if run.evidence == "verified" and run.choice and "outline" in tested.sketches:
                    self._outlined[_size(run)].append(run)
                self._add(run, ("fingerprint", tested.fingerprint))
                self._by_ranking[ranking_of(run)].append(run)
                for name in {tested.name, None}:
                    self._first.setdefault((_size(run), name, _known_by(tested)), run)
                for key in tested.sketches.items():
                    self._add(run, key)
            # Ids recur between splits and sorted labels coincide; only scores give such rows away.
            if run.validation and "scores" in run.validation.sketches:
                self._add(run, ("scores", run.validation.sketches["scores"]))

    def _add(self, run: RunRecord, key: tuple[str, str]) -> None:
        if key in self._first:
            return
        self._first[key] = run
        if key[0] in self._sketches:
            self._sketches[key[0]].add(key[1])

    def sharing(self, data: DataSet, kind: str) -> list[RunRecord]:
        """The runs whose ids, or scores, include most of this set's."""
        ours = data.sketches.get(kind)
        if not ours or not self._first:
            return []
        near = self._sketches[kind].near(ours)
        found = [self._first[kind, each] for each in near if _mostly_within(ours, each)]
        return sorted(found, key=lambda run: run.entry)

    def ranking_alike(self, run: RunRecord) -> list[RunRecord]:
        """The runs whose scores put this test set in the same order."""
        return self._by_ranking.get(ranking_of(run), [])

    def outlined(self, run: RunRecord) -> list[RunRecord]:
        """The verified runs with an outline of a test set of this size, oldest first."""
        return self._outlined.get(_size(run), [])

    def first(self, run: RunRecord) -> RunRecord | None:
        """The earliest that saw this run's test set, whatever it was called or given as then."""
        data = run.data
        keys: list[Hashable] = [("fingerprint", data.fingerprint)]
        keys.append(("order", data.sketches.get("order")))
        # Where the rows cannot be compared, the name and the size decide.
        ways = set(_KNOWN_BY) - {_known_by(data)} if data.name or data.summary else {"totals"}
        if data.summary and not data.name:
            ways.add("totals")
        keys += [(_size(run), data.name, way) for way in ways]
        found = [self._first[key] for key in keys if key in self._first]
        found += self.sharing(data, "ids") + self.sharing(data, "scores")
        return min(found, key=lambda each: each.entry, default=None)


def _known_by(data: DataSet) -> str:
    if data.summary:
        return "totals"
    return next((way for way in ("ids", "order") if way in data.sketches), "row numbers")


def first_validated_on(test: DataSet, runs: Iterable[RunRecord]) -> RunRecord | None:
    """Of runs whose validation has this fingerprint. Without ids the scores must be equal too."""
    for each in runs:
        same_scores = each.validation and each.validation.scores == test.scores
        if "ids" in test.sketches or ("scores" in test.sketches and same_scores):
            return each
    return None


class SizedSet(NamedTuple):
    data: DataSet
    name: str | None
    rows: int
    # None before its labels are known.
    support: int | None

    @classmethod
    def of(cls, event: RunRecord | Submission) -> Self:
        if isinstance(event, Submission):
            return cls(event.test, event.test.name, round(event.rows), None)
        return cls(event.data, event.data.name, *_size(event))


def one_test_set(ours: SizedSet, theirs: SizedSet) -> bool:
    """For counting looks. The same machines in a later month, with other failures, are not."""
    first, second = ours.data, theirs.data

    def shared(kind: str) -> bool:
        return shares_most(first, second, kind) or shares_most(second, first, kind)

    labelled = None not in (ours.support, theirs.support)
    if labelled and first.fingerprint == second.fingerprint:
        return True
    if "ids" in first.sketches and "ids" in second.sketches:
        told = all("rare_ids" in each.sketches for each in (first, second))
        if shared("ids") and (shared("rare_ids") or not told):
            return True
    elif ours.rows == theirs.rows and (ours.support == theirs.support or not labelled):
        # Bare totals have nothing else to be known by.
        nameless = any(each.data.summary and each.name is None for each in (ours, theirs))
        if (nameless and labelled) or (ours.name is not None and ours.name == theirs.name):
            return True
    order = first.sketches.get("order")
    return shared("scores") or (order is not None and order == second.sketches.get("order"))


def same_submitted_scores(ours: DataSet, theirs: DataSet) -> bool:
    """Whether two sets of scores are one, where at least one of them has no labels."""
    sample = ours.sketches.get("scores")
    return ours.scores is not None and (
        ours.outputs == theirs.outputs
        or (ours.scores, ours.fingerprint) == (theirs.scores, theirs.fingerprint)
        or (sample is not None and sample == theirs.sketches.get("scores"))
    )
