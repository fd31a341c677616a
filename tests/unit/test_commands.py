import pytest


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("id,report\n1,a\n1,b", "line 3: the id '1' is used twice"),
        ("id,report\n2,a", "has no report for these ids of the other table: 1"),
        ("id,report\n1,no mass, no edema", "line 2: more cells than the header"),
        ("name,text\n1,a", "no header row names the columns"),
    ],
)
def test_score_names_what_is_wrong_with_a_table(cli, tmp_path, table, cause):
    (tmp_path / "ours.csv").write_text(table)
    (tmp_path / "true.csv").write_text("id,report\n1,a")
    assert cause in cli.refusal("score", tmp_path / "ours.csv", tmp_path / "true.csv")
