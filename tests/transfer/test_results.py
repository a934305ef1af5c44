import pytest

from conjax.transfer.results import judge_transfer

ALONE_SCORES = {"error": 0.2, "valid_steps": 20}


@pytest.mark.parametrize("scores", [{"error": 0.3, "valid_steps": 30}, {"error": 0.1, "valid_steps": 19}])
def test_a_transfer_that_is_worse_than_b_alone_is_rejected(scores):
    result = judge_transfer({}, {"conjugacy": scores, "independent": ALONE_SCORES}, 0.02)
    assert result.reason.startswith("worse than B alone")


def test_a_transfer_that_equals_b_alone_is_accepted():
    result = judge_transfer({}, {"conjugacy": ALONE_SCORES, "independent": ALONE_SCORES}, 0.02)
    assert result.status == "accepted"
