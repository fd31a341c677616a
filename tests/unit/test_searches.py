from thoraxrl.search.space import Search


def test_random_points_keep_to_their_ranges_and_more_trials_only_add():
    space = {"a": {"log_uniform": [1e-4, 1]}, "b": {"integer": [1, 3]}, "c": {"choice": ["x", None]}}
    few, more = (Search(task="report", searcher="random", trials=n, space=space).points() for n in (5, 200))
    assert more[:5] == few
    assert ({point["b"] for point in more}, {point["c"] for point in more}) == ({1, 2, 3}, {"x", None})
    assert 70 < sum(1e-4 <= point["a"] < 1e-2 for point in more) < 130
