"""Store very small runs and a search in today's formats, for test_stored_formats.py to keep opening.

PYTHONPATH=tests python scripts/store_formats.py tests/stored/vN

Run it once for each new format version. It starts a local Ray cluster.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from PIL import Image
from pretrained import language_model

import thoraxrl
from thoraxrl.data.phantoms import write_phantoms
from thoraxrl.storage.run_folder import RunFolder

SWIN = {"patch_size": 4, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 2, "drop_path_rate": 0}
NETWORK = {"width": 16, "heads": 2, "feed_forward": 16}
COMMON = {
    "images.size": 16,
    "backbone": {
        "name": "swin_tiny_patch4_window7_224",
        "options": SWIN,
        "drop_stages": 1,
        "grid": 3,
        "standardise": True,
    },
    "hardware.precision": "float32",
    "checkpoints": {"every_seconds": 0, "keep": 3},
}
STAGE = {"batch_size": 4, "learning_rate": 1e-2}
WRITER = {
    "writer": NETWORK | {"calls_findings": True, "grounded": True, "whole_sentences": True},
    "decoding.beams": 2,
    "cross_entropy": STAGE | {"epochs": 12},
    "policy_gradient": {"batch_size": 4, "algorithm": "grpo"},
}
CLASSIFIER = {
    "backbone.fine_tune_size": 16,
    "backbone.trained_share": 0.8,
    "classifier": NETWORK | {"probe_share": 0.5, "q_logits": True},
    "priors.epochs": 1,
    "td": STAGE | {"epochs": 2, "supervised_weight": None},
}
RUNS = {
    "classify": ("classify", CLASSIFIER),
    "report": ("report", WRITER),
    "guided": ("report", WRITER | {"guide": "classify"}),
    "language_model": ("report", WRITER | {"writer.name": "language_model", "writer.options.model": "gpt2"}),
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    os.chdir(folder)
    write_phantoms(Path("data"), 20)
    for file in Path("data/images").iterdir():
        Image.open(file).resize((16, 16)).save(file)
    language_model(Path("gpt2"))
    expected = {}
    for name, (task, settings) in RUNS.items():
        thoraxrl.train(task, "data", out=name, preset="tiny", set=COMMON | settings)
        answer = thoraxrl.predict(name, "data/images/phantom00019-frontal.png")
        expected[name] = {"answer": answer, "last_epoch": RunFolder(name).read_history()[-1]["train"]}
        # The oldest is from the middle of the last epoch, so resuming has work to do.
        for checkpoint in sorted(Path(name, "checkpoints").iterdir())[name == task :]:
            shutil.rmtree(checkpoint)
    Path("own.yaml").write_text("task: classify\nspace: {td.discount: [0.0]}")
    points = thoraxrl.tune("own.yaml", "data", out="search", preset="tiny", set=COMMON | CLASSIFIER)["points"]
    expected["search"] = [[row["point"], row["mean"]] for row in points]
    Path("expected.json").write_text(json.dumps(expected, indent=1))

    shutil.rmtree("gpt2")
    for pattern in ("own.yaml", "report.html", "results.*", "events.*", ".lock"):
        for file in list(Path().rglob(pattern)):
            file.unlink()
    for file in (*Path().rglob("*.yaml"), *Path().rglob("model.json")):
        file.write_text(file.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
