"""Runs, searches and data in an object store, against a real S3 server."""

import gzip
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from s3_server import KEY, SECRET, free_ports
from support import QUICK, annotation_of, as_flags, built, differing, history, last_state, quick_config, quick_recipe

import thoraxrl
from thoraxrl.errors import TrainingError, UserError
from thoraxrl.policies.classify.algorithm import ClassifierAlgorithm
from thoraxrl.storage.run_folder import RunFolder
from thoraxrl.stores import lease, mirror, store
from thoraxrl.stores.mirror import fetched
from thoraxrl.tasks.task import task_of

pytestmark = pytest.mark.xdist_group("s3")
OFTEN = QUICK["classify"] | {"checkpoints.every_seconds": 0}


@pytest.fixture(autouse=True)
def impatient(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, seconds in (("RENEW_SECONDS", 0.3), ("LAPSE_SECONDS", 3), ("WATCH_SECONDS", 0.1)):
        monkeypatch.setattr(lease, name, seconds)
    monkeypatch.setattr(store, "RETRY_SECONDS", 0.1)
    monkeypatch.setattr(mirror, "STAMP_SECONDS", 0)
    yield
    assert not Path("s3:").exists()


@pytest.fixture(scope="module")
def data(s3, few):
    return s3.put(few, "data")


def train(data, out, settings=QUICK["classify"], **more):
    return thoraxrl.train("classify", data, out=out, preset="tiny", set=settings, **more)


def test_every_command_gives_with_uris_what_it_gives_with_folders(s3, data, runs, few, cli, tmp_path):
    printed = cli("train", "classify", data, "--out", "s3://xray/all", "--preset=tiny", *as_flags(QUICK["classify"]))
    assert "saved in s3://xray/all/model" in printed.out
    scores, local = cli.json("evaluate", "s3://xray/all"), thoraxrl.evaluate(runs["classify"])
    assert (scores["metrics"], scores["folder"]) == (local["metrics"], "s3://xray/all/evaluation/test")
    image = min(few.glob("images/*frontal.png"))
    (answer,) = cli.json("predict", "s3://xray/all/model", uri := f"{data}/images/{image.name}")
    assert answer == thoraxrl.predict(runs["classify"], image)[0] | {"images": [uri]}
    assert cli.json("inspect", data) == thoraxrl.inspect(few)

    copy = s3.get("all", tmp_path / "copy")
    assert not differing(last_state(copy), last_state(runs["classify"]))
    assert {"evaluation/test/scores.json", "report.html"} <= {*s3.names("all")}
    assert not [name for name in s3.names("all") if name.startswith(".")]
    written = b"".join(file.read_bytes() for file in copy.rglob("*") if file.is_file()) + printed.err.encode()
    assert [word for word in (KEY, SECRET, os.environ["THORAXRL_CACHE"]) if word.encode() in written] == []

    for name, parent in (("from-uri", "s3://xray/all"), ("from-folder", runs["classify"])):
        train(few, name, QUICK["classify"] | {"priors.epochs": 0, "td.epochs": 1}, init_from=parent)
    assert history("from-uri") == history("from-folder")
    assert "adding --resume" in cli.refusal("train", "classify", data, "--out", "s3://xray/all", "--preset=tiny")


def test_a_mistake_is_refused_before_any_training(s3, data, few, cli, runs, monkeypatch):
    def refusal(data, out, *more):
        return cli.refusal("train", "classify", data, "--out", out, "--preset=tiny", *more)

    assert "there is no bucket 'absent'" in refusal(few, "s3://absent/run")
    assert "s9:// is no object store" in refusal(few, "s9://xray/run")
    assert "s3://xray/nothing does not exist" in refusal("s3://xray/nothing", "run")
    assert "s3://xray/nothing does not exist" in refusal(few, "run", "--init-from", "s3://xray/nothing")
    assert "is not empty" in refusal(few, data, "--resume")
    assert "is a file" in refusal(few, f"{data}/annotation.json")
    assert "cannot be reached" in refusal(few, f"s3://xray/run?endpoint_override=http://127.0.0.1:{free_ports(1)[0]}")
    assert "must be on this machine" in cli.refusal("predict", runs["classify"], few, "--heat-maps", "s3://xray/maps")
    monkeypatch.setattr(store, "_answered", {})
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-hunter2")
    assert "cannot be reached" in (message := refusal(few, "s3://xray/run"))
    assert "hunter2" not in message


def test_a_run_that_is_cut_off_at_any_write_resumes_to_the_same_weights(s3, few, runs, tmp_path, monkeypatch, capsys):
    upload, delete, cuts = store.Store.upload, store.Store.delete, ["manifest.json", "state.json", "model.json"]

    class Killed(BaseException):
        pass

    def uploading(self, file, name):
        if cuts and name.endswith(cuts[0]):
            cuts.pop(0)
            raise Killed
        upload(self, file, name)

    def deleting(self, name, **options):
        if name.endswith("00000004/state.json") and not pruned:
            pruned.append(name)
            raise Killed
        delete(self, name, **options)

    monkeypatch.setattr(store.Store, "upload", uploading)
    monkeypatch.setattr(store.Store, "delete", deleting)
    pruned = []
    for _ in range(4):
        with pytest.raises(Killed):
            train(few, "s3://xray/cut", OFTEN, resume=True)
    s3.put(few / "annotation.json", "cut/logs/checkpoints/mine.json")
    train(few, "s3://xray/cut", OFTEN, resume=True)
    assert "logs/checkpoints/mine.json" in s3.names("cut")
    assert "damaged" not in capsys.readouterr().err
    assert not differing(last_state(s3.get("cut", tmp_path / "copy")), last_state(runs["classify"]))
    assert len([name for name in s3.names("cut") if name.startswith("checkpoints/")]) == 2 * 3
    assert thoraxrl.load("s3://xray/cut").task == "classify"


def test_a_run_waits_for_a_store_that_is_down(s3, few, runs, tmp_path, monkeypatch):
    def bring_back(warning):
        warnings.append(warning)
        threading.Timer(1, setattr, (s3, "is_down", False)).start()

    warnings = []
    monkeypatch.setattr(store, "warn", bring_back)
    train(few, "s3://xray/down", callbacks=[lambda entry: setattr(s3, "is_down", entry["stage"] == "priors")])
    assert "does not answer. Trying again" in warnings[0]
    assert not differing(last_state(s3.get("down", tmp_path / "copy")), last_state(runs["classify"]))


def test_a_second_writer_is_refused_and_a_lapsed_one_cannot_write(s3, few, cli, monkeypatch):
    with RunFolder.to_write("s3://xray/held") as first, suppress(TrainingError), first.locked():
        message = cli.refusal("train", "classify", few, "--out", "s3://xray/held", "--preset=tiny", "--resume")
        assert "Another process is writing to s3://xray/held" in message

        monkeypatch.setattr(lease, "RENEW_SECONDS", 60)
        monkeypatch.setattr(lease, "LAPSE_SECONDS", 0.5)
        time.sleep(0.5)
        with RunFolder.to_write("s3://xray/held") as second, second.locked():
            (second.path / "new").touch()
        (first.path / "old").touch()
    assert s3.names("held") == ["new"]


def test_of_writers_that_come_together_one_at_a_time_gets_in(s3):
    together, inside, seen = threading.Barrier(4), [], []

    def write(number):
        with RunFolder.to_write("s3://xray/race") as run:
            together.wait()
            with run.locked(wait=True):
                inside.append(number)
                time.sleep(0.2)
                seen.append((len(inside), len(list(run.path.glob("by-*")))))
                (run.path / f"by-{number}").touch()
                inside.remove(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert seen == [(1, 0), (1, 1), (1, 2), (1, 3)]


def test_a_copy_follows_the_store_and_a_table_brings_its_images(s3, table, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "STAMP_SECONDS", 1.1)
    file = table(labels=["Edema", "Mass"])
    (packed := tmp_path / "my table.csv.gz").write_bytes(gzip.compress(file.read_bytes()))
    uri = s3.put(tmp_path, "own")
    assert thoraxrl.inspect(f"{uri}/{packed.name}") == thoraxrl.inspect(file)
    untouched = (fetched(uri) / "1.png").stat().st_ctime_ns
    for content in (b"one", b"two"):
        with s3.client().open_output_stream("xray/own/note") as note:
            note.write(content)
        assert fetched(f"{uri}/note").read_bytes() == content
    s3.client().delete_file("xray/own/0.png")
    assert not (fetched(uri) / "0.png").exists()
    assert (fetched(uri) / "1.png").stat().st_ctime_ns == untouched


@pytest.mark.usefixtures("trials_in_this_process")
def test_a_search_shares_its_first_stage_and_resumes_from_the_store(s3, data, few):
    Path("own.yaml").write_text("task: classify\nspace: {td.discount: [0.0, 0.5]}\nmeasure: [test]")
    options = {"preset": "tiny", "set": QUICK["classify"] | {"td.epochs": 1}}
    local = thoraxrl.tune("own.yaml", few, out="local", **options)
    for _ in range(2):
        result = thoraxrl.tune("own.yaml", data, out="s3://xray/search", resume=True, **options)
        assert result == local | {"out": "s3://xray/search"}
    expected = {str(file.relative_to("local")) for file in Path("local").rglob("[!.]*") if file.is_file()}
    assert {name for name in s3.names("search") if "tfevents" not in name} == {
        n for n in expected if "tfevents" not in n
    }


def test_an_algorithm_saves_to_a_uri_and_comes_back_from_it(s3, few):
    with built(quick_config("classify", few)) as algorithm:
        algorithm.train()
        assert algorithm.save_to_path("s3://xray/saved") == "s3://xray/saved"
        with built(ClassifierAlgorithm.from_checkpoint("s3://xray/saved")) as restored:
            assert not differing(restored.current_weights(), algorithm.current_weights())


def test_a_learner_refuses_data_that_has_changed_under_the_run(s3, own):

    task = task_of(quick_recipe("classify", s3.put(own, "changing")))
    studies, sent = task.dataset.studies, pickle.dumps(task)
    assert pickle.loads(sent).dataset.studies == studies
    with annotation_of(own) as annotation:
        del annotation["train"][0]
    s3.put(own, "changing")
    with pytest.raises(UserError, match="has changed since the run read it"):
        pickle.loads(sent).studies("train")
