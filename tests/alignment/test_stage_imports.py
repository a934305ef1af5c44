"""Each stage of the alignment package imports only earlier stages."""

import re

from tests.conftest import ROOT

SHARED_MODULES = {"thresholds", "options"}
STAGES = ["numerics", "dynamics", "preprocessing", "scoring", "correspondence", "invariants", "verdict"]


def test_a_stage_imports_only_earlier_stages():
    for index, stage in enumerate(STAGES):
        allowed = SHARED_MODULES | set(STAGES[: index + 1])
        paths = list((ROOT / "conjax" / "alignment" / stage).glob("*.py"))
        assert paths, stage
        for path in paths:
            imported = set(re.findall(r"(?:from|import) conjax\.alignment\.(\w+)", path.read_text()))
            assert imported <= allowed, path
