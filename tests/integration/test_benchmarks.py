import json

import pytest

from benchmarks.nltk_wordnet import WORDNET


@pytest.mark.skipif(not WORDNET.is_dir(), reason="Debian's wordnet-base is not installed")
def test_the_benchmarks_run_without_real_data_and_the_reward_has_its_baselines_values(monkeypatch, capsys):
    from benchmarks.__main__ import main

    monkeypatch.setattr("benchmarks.reward.UPDATES", 1)
    monkeypatch.setattr("sys.argv", ["benchmarks", "reward", "--json", "--data", "absent", "--seconds", "0"])
    main()
    printed = capsys.readouterr()
    assert list(json.loads(printed.out)) == ["reward"]
    assert "phantoms stand in" in printed.err
