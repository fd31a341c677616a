"""Our Algorithms in a Tuner of your own.

python examples/own_tuner.py DATA OUT
"""

import sys
from pathlib import Path

from ray import tune

from thoraxrl.policies.classify.algorithm import ClassifierAlgorithm
from thoraxrl.runs.cluster import local_cluster
from thoraxrl.runs.config import make_recipe

if __name__ == "__main__":
    data, out = sys.argv[1:]
    recipe = make_recipe("classify", data, preset="tiny", set={"priors.epochs": 1, "td.epochs": 2}).model_dump()
    recipe["td"]["discount"] = tune.grid_search([0.0, 0.9])

    with local_cluster():
        results = tune.Tuner(
            ClassifierAlgorithm,
            param_space=ClassifierAlgorithm.get_default_config().with_recipe(recipe),
            tune_config=tune.TuneConfig(metric="best/mean_auc", mode="max"),
            run_config=tune.RunConfig(storage_path=str(Path(out).absolute()), verbose=0),
        ).fit()
    best = results.get_best_result()
    print(f"Best discount: {best.config['recipe']['td']['discount']}; checkpoint: {best.checkpoint.path}")
