from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from training.data import DataSettings
from training.data.records.listing import Entry, rows_by
from training.data.splitting.splits import assign_splits


def entries_of(rows):
    return [Entry(str(n), f"{n}.jpg", *row) for n, row in enumerate(rows)]


def split(entries, seed=0, **fractions):
    return assign_splits(
        entries, rows_by(entry.cluster for entry in entries), DataSettings(**fractions), seed
    )


def test_each_class_is_split_in_proportion():
    entries = entries_of([("common",)] * 200 + [("rare",)] * 10 + [("tiny",)] * 2)
    assert Counter(zip([entry.label for entry in entries], split(entries), strict=True)) == {
        **{("common", "train"): 140, ("common", "val"): 20, ("common", "test"): 40},
        **{("rare", "train"): 7, ("rare", "val"): 1, ("rare", "test"): 2},
        ("tiny", "train"): 2,
    }


def test_the_seed_decides_and_the_order_of_rows_does_not():
    entries = entries_of([("a",), ("b",)] * 30)
    assert split(entries) == split(entries[::-1])[::-1] != split(entries, seed=1)


def test_no_test_split_on_request():
    assert set(split(entries_of([("a",)] * 20), test_fraction=0)) == {"train", "val"}


def test_three_large_groups_fill_three_splits():
    assert Counter(split(entries_of([("a", "", f"p{n % 3}") for n in range(30)]))) == dict.fromkeys(
        ("train", "val", "test"), 10
    )


def test_chained_ties_stay_together():
    entries = entries_of([("a",)] * 60)
    ties = [(n, n + 20) for n in range(40)]
    splits = assign_splits(entries, ties, DataSettings(), 0)
    assert splits[:20] == splits[20:40] == splits[40:]
    assert set(splits) == {"train", "val", "test"}


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("abc"), st.sampled_from(["", "", "train", "test"]), st.text("pq", max_size=3)
        ),
        max_size=60,
    ),
    st.integers(0, 9),
)
def test_invariants(rows, seed):
    entries = entries_of(rows)
    splits = split(entries, seed)
    pairs = list(zip(entries, splits, strict=True))
    assert set(splits) <= {"train", "val", "test"}
    if any(entry.split == "test" for entry in entries):
        assert all((drawn == "test") == (entry.split == "test") for entry, drawn in pairs if entry.split)
    for cluster in rows_by(entry.cluster for entry in entries):
        assert len({splits[row] for row in cluster if entries[row].split != "test"}) <= 1
    trained = {entry.label for entry, drawn in pairs if drawn == "train"}
    assert trained >= {entry.label for entry in entries if entry.split == "train"}
