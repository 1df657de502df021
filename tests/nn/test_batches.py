import threading

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor import nn

ROWS = np.arange(23)


def epoch(batches):
    return [batch.tolist() for batch in batches]


@pytest.mark.parametrize("convert", [np.asarray, arr])
def test_an_epoch_has_every_row_once_with_its_label(convert, device):
    batches = nn.Batches(convert(np.float32(ROWS[:, None] * [1, 2])), convert(ROWS), batch_size=5)
    seen = []
    for x, labels in batches:
        assert x.device is labels.device is device
        check(x, xt.to_numpy(labels)[:, None] * [1.0, 2.0])
        seen.append(labels.tolist())
    assert len(batches) == 5
    assert list(map(len, seen)) == [5, 5, 5, 5, 3]
    assert sorted(np.concatenate(seen)) == list(ROWS) != list(np.concatenate(seen))


def test_the_order_depends_on_the_seed_and_the_epoch_alone(other_device):
    batches = nn.Batches(ROWS, batch_size=5, seed=1)
    first, second = epoch(batches), epoch(batches)
    again = nn.Batches(ROWS, batch_size=5, seed=1, device=other_device)
    assert next(iter(again)).device is other_device
    assert epoch(again) == second != first  # the loop that was left counts as an epoch
    assert epoch(nn.Batches(ROWS, batch_size=5, seed=2)) != first


def test_unshuffled_batches_are_copies_in_order():
    rows = ROWS.copy()
    batches = nn.Batches(rows, batch_size=10, shuffle=False, drop_last=True)
    next(iter(batches))[...] = 0
    assert epoch(batches) == ROWS[:20].reshape(2, 10).tolist()
    assert epoch(nn.Batches(rows[:0], batch_size=10)) == []


@pytest.mark.parametrize("stop", [2, 5])
def test_a_loaded_state_continues_with_the_next_batch(stop):
    unbroken = nn.Batches(ROWS, batch_size=5, seed=3)
    wanted = (epoch(unbroken) + epoch(unbroken))[stop:]
    broken = nn.Batches(ROWS, batch_size=5, seed=3)
    for _ in zip(range(stop), broken, strict=False):
        pass
    resumed = nn.Batches(ROWS, batch_size=5).load_state(broken.state())
    assert (epoch(resumed) + epoch(resumed))[: len(wanted)] == wanted


@pytest.mark.parametrize("rows", [23, 17])
def test_ranks_share_each_batch_equally(rows):
    whole = epoch(nn.Batches(ROWS[:rows], batch_size=8, seed=0))
    parts = [epoch(nn.Batches(ROWS[:rows], batch_size=8, seed=0, rank=n, size=4)) for n in range(4)]
    joined = [np.concatenate(batch).tolist() for batch in zip(*parts, strict=True)]
    assert joined == [batch[: len(batch) // 4 * 4] for batch in whole if len(batch) >= 4]


def test_the_next_batch_is_fetched_while_the_last_is_in_use(monkeypatch):
    batches, second_is_ready = nn.Batches(ROWS, batch_size=5), threading.Event()
    fetch = batches._fetch

    def watched(order, number, epoch):
        batch = fetch(order, number, epoch)
        if number == 1:
            second_is_ready.set()
        return batch

    monkeypatch.setattr(batches, "_fetch", watched)
    loop = iter(batches)
    next(loop)
    assert second_is_ready.wait(60)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"one number of rows, not shapes \[\(23,\), \(3,\)\]"):
        nn.Batches(ROWS, ROWS[:3], batch_size=2)
    with pytest.raises(ValueError, match="give them one seed"):
        nn.Batches(ROWS, batch_size=2, size=2)
    with pytest.raises(ValueError, match="must divide"):
        nn.Batches(ROWS, batch_size=3, size=2, seed=0)
    with pytest.raises(TypeError, match="not numeric"):
        list(nn.Batches(["a", "b"], batch_size=1))


class Sentences:
    """Example n has n % 4 tokens."""

    def __len__(self):
        return 6

    def __getitem__(self, n):
        assert type(n) is int
        return {"tokens": [n] * (n % 4), "labels": np.full(n % 4, n, np.int32), "number": n}


def first(*data, **options):
    batch = next(iter(nn.Batches(*data, batch_size=3, shuffle=False, **options)))
    return xt.tree_map(lambda x: x.tolist(), batch)


def test_dicts_and_data_sets_by_index(device):
    assert first({"x": ROWS, "y": {"z": arr(-ROWS)}}, ROWS) == (
        {"x": [0, 1, 2], "y": {"z": [0, -1, -2]}},
        [0, 1, 2],
    )
    pairs = [(np.float32([n, n]), n) for n in range(5)]
    assert first(pairs) == ([[0, 0], [1, 1], [2, 2]], [0, 1, 2])
    x, y = next(iter(nn.Batches(pairs, batch_size=2)))
    assert (x.dtype, y.dtype, x.device, y.device) == (xt.float32, xt.int64, device, device)


def test_padding():
    assert first(Sentences(), padding_value={"tokens": 0, "labels": -100}) == {
        "tokens": [[0, 0], [1, 0], [2, 2]],
        "labels": [[-100, -100], [1, -100], [2, 2]],
        "number": [0, 1, 2],
    }
    batch = next(iter(nn.Batches(Sentences(), batch_size=6, padding_value=0, pad_to_multiple_of=2)))
    assert batch["tokens"].shape == (6, 4)
    assert (batch["tokens"].dtype, batch["labels"].dtype) == (xt.int64, xt.int32)
    assert first([arr([1, 2]), arr([3])], padding_value=9) == [[1, 2], [3, 9]]


@pytest.mark.devices("cpu")
def test_a_collate_function_makes_the_batch():
    def collate(examples):
        return {"sizes": np.array([len(x) for x in examples]), "words": examples}

    (batch,) = nn.Batches(["a", "bcd"], batch_size=2, shuffle=False, collate=collate)
    assert isinstance(batch["sizes"], xt.Array) and batch["sizes"].tolist() == [1, 3]
    assert batch["words"] == ["a", "bcd"]


@pytest.mark.devices("cpu")
def test_a_random_transform_resumes_exactly_and_leaves_the_data_alone():
    data = np.zeros((7, 1))

    def jittered(example, rng):
        example += rng.random()
        return example

    unbroken, broken, resumed = (
        nn.Batches(data, batch_size=2, seed=seed, transform=jittered) for seed in (3, 3, 4)
    )
    wanted = epoch(unbroken) + epoch(unbroken)
    assert len(set(np.concatenate(wanted).ravel())) == 14 and not data.any()
    next(iter(broken))
    resumed.load_state(broken.state())
    assert epoch(resumed) + epoch(resumed) == wanted[1:]


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (Sentences(), {}, r"example\['tokens'\] has the shapes \(0,\) and .* give a padding_value"),
        (Sentences(), {"padding_value": {"token": 0}}, r"has the fields \['token'\]"),
        (Sentences(), {"pad_to_multiple_of": 8}, "needs a padding_value"),
        (Sentences(), {"padding_value": 0, "collate": list}, "has to do the padding"),
        ([np.uint8([1])], {"padding_value": -100}, "uint8, which cannot hold the padding -100"),
        ([np.ones((1, 2)), np.ones((1, 3))], {"padding_value": 0}, "only the first axis"),
        ([{"a": 1}, {"b": 1}], {}, "same fields"),
        ({"a": ROWS, "b": [1]}, {}, "one number of rows"),
        (iter(ROWS), {}, "__len__ and __getitem__"),
    ],
)
def test_examples_that_make_no_batch(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        first(data, **options)
