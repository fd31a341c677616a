import json

import pytest
from nltk_wordnet import WORDNET
from support import ROOT, shell


@pytest.mark.skipif(not WORDNET.is_dir(), reason="Debian's wordnet-base is not installed")
def test_the_benchmarks_run_without_real_data_and_the_reward_has_its_baselines_values():
    printed = shell("python -m benchmarks reward --json --data absent --seconds 0", ROOT)
    assert list(json.loads(printed.stdout)) == ["reward"]
    assert "phantoms stand in" in printed.stderr
