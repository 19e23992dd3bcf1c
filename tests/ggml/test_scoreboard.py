"""The scoreboard's models load, and its page says what was measured. Nothing here is timed."""

import shutil

import pytest
from host import BACKEND, ROOT, compare

# isort: split
import families
import scoreboard
import scoreboard_page as page
from test_backend_ops import FORMATS


def test_it_has_every_format():
    assert {format.lower() for format in scoreboard.FORMATS} == {f.lower() for f in FORMATS}


@pytest.mark.parametrize(
    ("name", "layers"), [("qwen4b", 1), ("glm47flash", 1), ("granite_tiny", 2)]
)
def test_a_family_runs_on_sluice(tmp_path, name, layers):
    path = families.Generated(name, "Q2_0", layers).kept_in(tmp_path)
    result = compare.compare(path, BACKEND, threads=2, rounds=0, windows=0)
    assert result.operations > 5 and not result.declined


def test_the_page_and_the_readme_get_the_same_figures(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "README.md", tmp_path)

    def row(model, format, cache, prompt, generation):
        cells = {
            "prompt": page.Cell(100, prompt, 1000),
            "generation": page.Cell(10, generation, 11),
        }
        return page.Row(model, format, cache, cells)

    rows = [row(page.DENSE, "Q4_K", cache, 270, 13) for cache in (None, "f16", "q8_0", "q5_1")]
    rows += [row(page.DENSE, "Q2_K", None, 140, 9), row("Another", "Q4_K", None, 300, 10)]
    limits = {"backend": "some", "threads": 7, "read": 1, "int8": 2, "f32": 3}
    assert "| Q4_K | 270 (2.70" in page.publish(rows, limits, 1, tmp_path).read_text()
    readme = (tmp_path / "README.md").read_text()
    assert "in Q4_K | 2.7" in readme and "format | 1.4 to 2.7" in readme and "7 threads" in readme
    assert "-some/models.md)" in (tmp_path / "docs/performance.md").read_text()
    missed = [line for line in page.targets(rows, limits).splitlines() if "MISSED" in line]
    assert any("Q2_K, generation" in line for line in missed)
    assert not any("Another" in line for line in missed)  # it is at 90% of its limit
