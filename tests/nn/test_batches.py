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

    def watched(order, number):
        batch = fetch(order, number)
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
