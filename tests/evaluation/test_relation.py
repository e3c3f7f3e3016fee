"""`relate` on simulated pairs of sets, from their kept rows and from their sketches alone."""

import numpy as np
import pytest

from evallog.datasets import fingerprints, policies
from evallog.datasets.predictions import Predictions
from evallog.datasets.relation import KnownSet, relate

# Rows, and the share of each class.
SHAPES = {
    "small": (300, [0.9, 0.1]),
    "rare": (20_000, [0.998, 0.002]),
    "imbalanced": (20_000, [0.95, 0.05]),
    "balanced": (5000, [0.5, 0.5]),
    "three classes": (5000, [0.8, 0.15, 0.05]),
    "ten even classes": (5000, [0.1] * 10),
}
REPEATS = 20


def known(ids, labels, kept=False):
    """Describe a set whose file had an order of its own, so that only its ids can match."""
    order = np.argsort(ids)
    classes = tuple(map(str, range(labels.max() + 1)))
    places = np.random.default_rng(int(ids[0])).permutation(len(ids))
    rows = Predictions(classes, labels[order].astype(np.int16), ids=ids[order], positions=places)
    data = fingerprints.describe(rows, None, "rows", "outputs")
    return KnownSet(data, None, len(ids), int((labels > 0).sum()), kept=rows if kept else None)


def draw(rng, rows, shares):
    return rng.integers(2**64, size=rows, dtype=np.uint64), rng.choice(len(shares), rows, p=shares)


@pytest.mark.parametrize("kept", ["both", "first", "neither"])
@pytest.mark.parametrize("shape", SHAPES)
def test_parts_are_the_same_rows_and_other_labels_are_not(shape, kept):
    rng, (rows, shares) = np.random.default_rng(0), SHAPES[shape]
    for _ in range(REPEATS):
        ids, labels = draw(rng, rows, shares)
        whole = known(ids, labels, kept == "both")

        def relation(new_ids, new_labels, whole=whole):
            return relate(known(new_ids, new_labels, kept != "neither"), whole)

        part = rng.permutation(rows)[: int(rows * rng.uniform(0.3, 0.99))]
        assert policies.was_seen(relation(ids[part], labels[part]))
        assert relation(*draw(rng, rows, shares)).match == "unrelated"
        later = relation(ids, rng.permutation(labels)).match
        # Sketches keep only whether a row is in the commonest class, which says little of ten.
        assert later == "recurring" or (shape == "ten even classes" and later == "presumed")


def test_kept_rows_are_read_only_where_sketches_cannot_answer():
    rng = np.random.default_rng(1)
    ids, labels = draw(rng, 100_000, [0.9, 0.1])
    sets = [known(ids[:size], labels[:size], kept=True) for size in (100_000, 60_000, 300)]
    rows = {known_set.data.fingerprint: known_set.kept for known_set in sets}
    whole, most, few = (known_set._replace(kept=None) for known_set in sets)
    read = []

    def load(data):
        read.append(data)
        return rows[data.fingerprint]

    assert policies.is_part(relate(most, whole, load)) and not read
    assert not policies.is_part(relate(few, whole))
    relation = relate(few, whole, load)
    assert policies.is_part(relation) and relation.shared_rows == 300
    assert not policies.is_part(relate(whole, few, load))


@pytest.mark.parametrize("kept", ["both", "first", "neither"])
@pytest.mark.parametrize("negatives", [40, 100, 190, 400])
def test_a_set_is_known_with_its_negatives_down_sampled(negatives, kept):
    rng = np.random.default_rng(2)
    for _ in range(REPEATS):
        ids, labels = draw(rng, 1000, [0.8, 0.2])
        part = np.append(np.flatnonzero(labels), np.flatnonzero(labels == 0)[:negatives])
        new, whole = (
            known(ids[part], labels[part], kept != "neither"),
            known(ids, labels, kept == "both"),
        )
        assert policies.was_seen(relate(new, whole))
