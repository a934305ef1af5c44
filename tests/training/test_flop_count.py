import jax
import numpy as np

from conjax.training.flop_count import count_matmul_flops


def test_a_product_in_a_scan_counts_once_for_each_iteration():
    def multiply_repeatedly(x):
        return jax.lax.scan(lambda x, _: (x @ np.ones((3, 3)), None), x, length=7)

    jaxpr = jax.make_jaxpr(multiply_repeatedly)(np.ones((5, 3)))
    assert count_matmul_flops(jaxpr) == 7 * 2 * 5 * 3 * 3
