import re
import runpy

import pytest

import conjax
from conjax.config.loading import flatten_config
from conjax.config.validation import validate_config
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_programs(page):
    return re.findall(
        r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_programs(page)], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text("\n".join(extract_programs(page)))
    runpy.run_path("page.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_target_exists(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_every_config_field_is_documented():
    page = "".join((ROOT / "docs" / f"{name}.md").read_text() for name in ("training", "transfer"))
    assert not [name for name in flatten_config(conjax.base_config()) if f"`{name}`" not in page]


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/[a-z]*.py")), ids=lambda path: path.stem)
def test_bundled_configs_are_valid_and_state_their_command(path):
    config = conjax.load_config(path.stem)
    assert f"--config={path.stem}" in path.read_text()
    if "comparisons" not in config and path.stem != "recorded":
        assert validate_config(config) == config


def test_the_own_loop_example_finds_the_conjugacy():
    terms = runpy.run_path(str(ROOT / "examples" / "own_loop.py"))["main"]()
    assert terms["commuting"] < 1e-3 and terms["pairing"] < 1e-2
