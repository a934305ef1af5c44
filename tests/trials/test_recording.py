import numpy as np
import pytest

from conjax.trials import Recording


@pytest.mark.parametrize("options", [{"dt": 0}, {"dt": np.nan}, {"dt": "1"}, {"step": 3}])
def test_invalid_dt_or_step_is_rejected(options):
    with pytest.raises(ValueError, match="must be"):
        Recording(np.zeros((20, 3)), **options)
