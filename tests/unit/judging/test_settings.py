import subprocess
import sys

import pytest

from rollbook.config import load_config
from rollbook.errors import RollbookError
from rollbook.intervals import Share, wilson_interval
from rollbook.judging.settings import JudgeSettings


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hunter2@127.0.0.1/v1",
        "http://127.0.0.1/v1?key=hunter2",
        "hunter2",
        "ftp://127.0.0.1/hunter2",
        "http://127.0.0.1:hunter2/v1",
    ],
)
def test_a_bad_endpoint_is_refused_without_being_repeated(url):
    with pytest.raises(RollbookError, match=r"judge\.endpoint") as refusal:
        load_config("azr-cpu", [f"judge.endpoint={url}"])
    assert "hunter2" not in str(refusal.value)


def test_pinning_needs_a_model_and_names_the_judges_setting(tmp_path):
    with pytest.raises(RollbookError, match=r"judge\.model is not set"):
        JudgeSettings().pinned()
    with pytest.raises(RollbookError, match=r"is not a model.*Set judge\.model"):
        JudgeSettings(model=str(tmp_path)).pinned()


def test_settings_and_the_endpoint_client_do_without_torch():
    script = (
        "import sys, rollbook.judging.settings, rollbook.preference.settings\n"
        "assert 'httpx' not in sys.modules\n"
        "import rollbook.judging.endpoint, rollbook.judging.judge, rollbook.preference.training\n"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(("successes", "trials"), [(1, 29), (81, 263), (7.5, 10)])
def test_wilson_bounds_lie_where_the_score_test_rejects(successes, trials):
    low, high = wilson_interval(successes, trials)
    scores = [(successes / trials - p) / (p * (1 - p) / trials) ** 0.5 for p in (low, high)]
    assert scores == pytest.approx([1.959964, -1.959964])


def test_wilson_at_the_edges():
    assert wilson_interval(0, 0) == (0, 1)
    assert wilson_interval(20, 20)[1] == 1
    assert str(Share(0, 20)) == "0.0% (0 of 20; 95% interval 0.0% to 16.1%)"
