"""The limit on BLAS threads covers libraries that are loaded after it is entered, and is undone."""

import json
import os
import subprocess
import sys

from tests.conftest import ROOT

SCRIPT = """
import json
from threadpoolctl import threadpool_info, threadpool_limits
from conjax.blas import limit_blas_threads

def get_thread_counts():
    return sorted({pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"})

with limit_blas_threads():
    import scipy.linalg
    first_counts = get_thread_counts()
threadpool_limits(2, user_api="blas")
with limit_blas_threads():
    second_counts = get_thread_counts()
print(json.dumps([first_counts, second_counts, get_thread_counts()]))
"""


def test_every_blas_library_has_one_thread_until_the_context_exits():
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "2"}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT, env=environment)
    assert json.loads(output) == [[1], [1], [2]]
