"""RLlib's stock PPO on our environments, with a remote env runner. It prints the return of each iteration.

python examples/stock_ppo.py classify report
"""

import json
import sys

import gymnasium
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.tune import register_env

from thoraxrl.envs import CLASSIFY_ENV_ID, REPORT_ENV_ID
from thoraxrl.policies.stock import SmallActorCritic
from thoraxrl.runs.cluster import local_cluster

ITERATIONS = 8
# With no `data`, the environments show their built-in phantoms.
ENVIRONMENTS = {
    "classify": (CLASSIFY_ENV_ID, {"image_size": 16, "episode_length": 1}),
    "report": (REPORT_ENV_ID, {"image_size": 16, "text": {"max_tokens": 6}, "reward": {"weights": {"rouge_l": 1}}}),
}


def train(task: str) -> list[float]:
    env_id, arguments = ENVIRONMENTS[task]
    register_env(task, lambda _: gymnasium.make(f"thoraxrl:{env_id}", **arguments))  # The prefix imports thoraxrl.
    algorithm = (
        PPOConfig()
        .environment(task)
        .env_runners(num_env_runners=1, num_envs_per_env_runner=8)
        .rl_module(rl_module_spec=RLModuleSpec(SmallActorCritic))
        .training(train_batch_size_per_learner=512, minibatch_size=128, num_epochs=4, lr=2e-3)
        .debugging(seed=0)
        .build_algo()
    )
    returns = [float(algorithm.train()["env_runners"]["episode_return_mean"]) for _ in range(ITERATIONS)]
    algorithm.stop()
    return returns


if __name__ == "__main__":
    with local_cluster():
        for name in sys.argv[1:] or ENVIRONMENTS:
            print(json.dumps({"task": name, "returns": train(name)}))
