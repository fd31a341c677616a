"""No training image is scored as held out, and no patient's own words are stored."""

import json
import shutil

import layouts
import pytest
from PIL import Image
from support import annotation_of, train_briefly

import thoraxrl
from thoraxrl.data.reading import read_dataset
from thoraxrl.errors import UserError


def frontal_files(data, split):
    return [study.images[0] for study in read_dataset(data).split(split)]


def test_training_studies_are_never_scored_as_held_out(cli, runs, own):
    with annotation_of(own) as annotation:
        annotation["test"].append(annotation["train"].pop())
    assert "phantom00034" in cli.refusal("evaluate", runs["report"], own)


@pytest.mark.parametrize(("suffix", "size"), [("png", None), ("jpg", None), ("tif", 300), ("jpg", 200), ("png", 70)])
def test_a_copy_is_known_by_its_content(cli, runs, few, strangers, tmp_path, suffix, size):
    pictures = [*frontal_files(few, "train")[:3], *frontal_files(few, "validation")[:2], *strangers[:9]]
    table = layouts.own_table(tmp_path, pictures, suffix, size)
    assert "holds 5 studies whose images this run" in cli.refusal("evaluate", runs["classify"], table)
    assert "holds 3 studies" in cli.refusal("evaluate", runs["classify"], table, "--split=validation")


def test_the_rest_can_be_scored_without_the_patients_of_the_copies(runs, few, strangers, tmp_path):
    pictures = [frontal_files(few, "train")[0], *strangers[:9]]
    table = layouts.own_table(tmp_path, pictures, patient=[0, 0, *range(1, 9)])
    result = thoraxrl.evaluate(runs["classify"], table, set={"data.skip_problems": True})
    assert result["studies"] == 8
    assert "2 studies are left out" in result["warnings"][0]


def test_the_guard_needs_neither_ids_nor_the_old_data_and_follows_every_parent(cli, strangers, tmp_path):
    first, second, third, fresh = (strangers[start : start + 15] for start in range(0, 60, 15))
    splits = {"split": ["train"] * 11 + ["validation"] * 4}
    train_briefly("classify", layouts.own_table(tmp_path / "gone/1", first, **splits), tmp_path / "gone/first")
    alone = shutil.copytree(tmp_path / "gone/first/model", tmp_path / "gone/copy")
    changes = {"init_from.run": str(alone)}
    train_briefly(
        "classify", layouts.own_table(tmp_path / "gone/2", second, **splits), tmp_path / "gone/second", **changes
    )
    guide = str(tmp_path / "gone/second")
    train_briefly("report", layouts.own_table(tmp_path / "gone/3", third, **splits), tmp_path / "run", guide=guide)
    shutil.rmtree(tmp_path / "gone")
    for number, pictures in enumerate((first, second, third)):
        table = layouts.own_table(tmp_path / f"again{number}", pictures[::-1], size=100)
        assert "holds 15 studies" in cli.refusal("evaluate", tmp_path / "run", table)
    result = cli.json("evaluate", tmp_path / "run", layouts.own_table(tmp_path / "same ids", fresh))
    assert result["studies"] == 15
    assert "the constant answer is fitted to those scored" in result["warnings"][-1]


def test_an_id_gives_away_what_a_fingerprint_cannot(cli, strangers, tmp_path):
    splits, ids = ["train"] * 8 + ["validation"] * 4, [f"CXR{number}_IM-{number}" for number in range(12)]
    train_briefly(
        "classify", layouts.own_table(tmp_path / "own", strangers[:12], split=splits, id=ids), tmp_path / "run"
    )
    other_views = layouts.own_table(tmp_path / "other", strangers[12:24], id=ids)
    assert "holds 12 studies" in cli.refusal("evaluate", tmp_path / "run", other_views)


def test_without_fingerprints_the_runs_data_is_read_and_without_that_ids_decide(cli, strangers, tmp_path):
    original = layouts.own_table(tmp_path / "own", strangers[:12], split=["train"] * 8 + ["validation"] * 4)
    train_briefly("classify", original, run := tmp_path / "run")
    (run / "model/fingerprints.safetensors").unlink()
    copies = layouts.own_table(tmp_path / "copies", strangers[:8], size=100, id="abcdefgh")
    unrelated = layouts.own_table(tmp_path / "unrelated", strangers[20:28])
    assert "holds 8 studies" in cli.refusal("evaluate", run, copies)
    assert cli.json("evaluate", run, unrelated)["studies"] == 8
    original.unlink()
    assert "rename them" in cli.refusal("evaluate", run, unrelated)


def test_a_copy_in_validation_is_found_before_training(runs, few, own, strangers, tmp_path):
    splits = ["train"] * 8 + ["validation"] * 4
    table = layouts.own_table(tmp_path / "table", [*strangers[:11], strangers[0]], split=splits)
    Image.open(table.with_name("11.png")).resize((99, 99)).save(table.with_name("11.png"))
    with pytest.raises(UserError, match="holds 1 studies whose images are in its training split too: 11"):
        train_briefly("classify", table, tmp_path / "refused")
    shutil.copy(frontal_files(few, "train")[0], table.with_name("11.png"))
    result = train_briefly("classify", table, tmp_path / "later", **{"init_from.run": str(runs["classify"])})
    assert "an earlier run trained on: 11" in result["warnings"][0]


def test_a_published_split_keeps_a_few_copies_and_says_so(own, tmp_path):
    with annotation_of(own) as annotation:
        entry = annotation["test"][1]
        annotation["test"] += [
            entry | {"id": f"again {letter}{other}"} for letter in "abcdefghij" for other in "klmnopqrst"
        ]
        annotation["test"].append(entry | {"id": "copy", "image_path": annotation["train"][1]["image_path"]})
    train_briefly("classify", own, tmp_path / "run")
    result = thoraxrl.evaluate(tmp_path / "run")
    assert result["studies"] == 108
    assert "The split is a published one" in result["warnings"][0]


@pytest.mark.parametrize("protocol", ["default", "published"])
def test_one_patients_name_and_sentences_never_reach_the_model(own, tmp_path, protocol):
    with annotation_of(own) as annotation:
        for entry in annotation["train"][:5]:
            entry["subject_id"] = "one patient"
            entry["report"] += " Zebulon Quax, record 7741923. The upper heart is enlarged."
    settings = {"writer.whole_sentences": True, "text": {"protocol": protocol, "max_tokens": None}}
    train_briefly("report", own, tmp_path / "run", **settings)
    stored = (tmp_path / "run/model/model.json").read_text()
    assert json.loads(stored)["sentences"]
    assert not [words for words in ("zebulon", "quax", "7741923", "the upper heart") if words in stored]


def test_the_published_references_keep_words_that_the_writer_may_not_learn(own, tmp_path):
    with annotation_of(own) as annotation:
        annotation["train"][0]["report"] += " Rare rare rare."
        annotation["test"][0]["report"] = "Rare unseen."
    train_briefly("report", own, tmp_path / "run", **{"text.protocol": "published"})
    assert "rare" not in json.loads((tmp_path / "run/model/model.json").read_text())["vocabulary"]
    thoraxrl.evaluate(tmp_path / "run")
    assert "rare <unk> ." in (tmp_path / "run/evaluation/test/references.csv").read_text()
