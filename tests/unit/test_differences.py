"""Which differences between a decided and a recorded batch count."""

import pytest

from rollbook.differences import DivergenceError, require_same
from rollbook.events import new_event
from rollbook.v1.training_pb2 import BatchSealed


def batch(step=1, **metrics):
    return new_event("run", "1/batch", "game-master", BatchSealed(step=step, metrics=metrics))


def test_a_metric_that_an_older_version_did_not_report_is_no_difference():
    decided = batch(old=1, new=2)
    require_same(decided, batch(old=1))
    assert decided == batch(old=1, new=2)


@pytest.mark.parametrize(
    ("recorded", "where"),
    [(batch(old=3), "metrics.old"), (batch(old=1, gone=1), "metrics.gone"), (batch(2, old=1), "step")],
)
def test_what_was_recorded_must_still_agree(recorded, where):
    with pytest.raises(DivergenceError, match=f"data.{where} is"):
        require_same(batch(old=1, new=2), recorded)
