"""The parts of RLlib that do not apply here. Each is refused, with what to use in its place."""

import re
from collections.abc import Callable
from typing import Any, NoReturn

from thoraxrl.errors import UserError

SUPPORTED = {
    *("recipe", "registrations", "fits_later", "env", "env_config", "seed", "log_level", "log_sys_usage"),
    *("lr", "gamma", "grad_clip", "train_batch_size", "train_batch_size_per_learner"),
    *("num_learners", "num_cpus_per_learner", "num_gpus_per_learner", "learner_class", "learner_config_dict"),
    *("callbacks", "callbacks_on_algorithm_init", "callbacks_on_train_result", "callbacks_on_checkpoint_loaded"),
    *("callbacks_on_evaluate_start", "callbacks_on_evaluate_end", "callbacks_on_environment_created"),
    *("callbacks_on_episode_created", "callbacks_on_episode_start", "callbacks_on_episode_step"),
    *("callbacks_on_episode_end", "callbacks_on_sample_end"),
}
ONE_MODULE = "All the agents are in one module. Add a prior agent with the recipe's classifier.priors."
# The first pattern that is found in a setting's name gives the advice.
ADVICE = {
    r"^callbacks_": "That event never happens. Use on_algorithm_init, on_evaluate_start or on_evaluate_end.",
    r"eval|off_policy|^ope_": (
        "Every iteration ends with one pass over the validation split. For other data, use thoraxrl.evaluate."
    ),
    r"^input|^output|offline|prelearner|materialize|batches_kwargs|^dataset_|shuffle_buffer": (
        "Studies come from the recipe's data.path. To record episodes, use the on_sample_end callback."
    ),
    r"restart|failure|restore|health": "To recover from a lost learner, use checkpoints.restarts or FailureConfig.",
    r"explor": "Exploration is set by the recipe's td.exploration and td.epsilon_min, or policy_gradient.samples.",
    r"clip_rewards": "Wrap the environment in gymnasium.wrappers.ClipReward.",
    r"connector|observation_f|_actions$|preprocessor|atari|render|action_mask|_space$": (
        "The environment alone decides observations and actions. Wrap it, or set the recipe's `images` or `augment`."
    ),
    r"env_runner|rollout|sampl|batch_mode|vectorize|worker|episodes_to": (
        "There are no EnvRunners: each learner plays whole episodes itself. Scale up with .learners(num_learners=N), "
        "and set the episodes in an update with .training(train_batch_size_per_learner=N)."
    ),
    r"num_epochs|minibatch|shuffle": (
        "Each batch gives one update. Set train_batch_size_per_learner, and each stage's `epochs` in the recipe."
    ),
    r"optimizer|grad_clip_by|lr_schedul|nan_grad": (
        "The optimiser is AdamW, clipped by the global norm. Set each stage's `schedule`, `warmup` and `weight_decay`."
    ),
    r"grad_scaler": "Set the recipe's hardware.precision.",
    r"polic|per_module|count_steps": ONE_MODULE,
    r"model|module_spec": (
        "The network is set by the recipe's `backbone`, `writer` or `classifier`. Plug in your own with writer.name "
        "or classifier.priors, or subclass the Learner and name it with .learners(learner_class=...)."
    ),
    r"gpu|cpu|resources|placement|aggregator": "Use .learners(num_cpus_per_learner=..., num_gpus_per_learner=...).",
    r"per_iteration|metrics|log_gradients|stats": (
        "One iteration is one epoch, and its results cover that epoch. Log more from a callback's metrics_logger."
    ),
    r"python_environs": "Set them in the runtime_env of ray.init.",
    r"framework|tf_|eager|torch_|enable_": "The learners run eager PyTorch on RLlib's new API stack. Leave it unset.",
    r"": "Leave it unset. The recipe holds every setting: give it with .with_recipe(make_recipe(..., set={...})).",
}


def refuse_unsupported_settings(config: Any, defaults: Any) -> None:
    """It compares every attribute with its default, so a setting that a later RLlib adds is refused too."""
    usual, problems = defaults.to_dict(), []
    for key, value in config.to_dict().items():
        name, is_rays_own = key.lstrip("_"), key.startswith("__") or key == "class"
        if name not in SUPPORTED and not is_rays_own and (key not in usual or value != usual[key]):
            advice = next(advice for pattern, advice in ADVICE.items() if re.search(pattern, name))
            problems.append(f"{type(config).__name__} does not take {name}={value!r:.80}. {advice}")
    if problems:
        raise UserError("\n".join(problems))


def _refused(name: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(self: Any, *arguments: Any, **options: Any) -> NoReturn:
        raise UserError(f"{type(self).__name__} has no {name}. {advice}")

    return refuse


class UnsupportedMethods:
    add_module = _refused("add_module", ONE_MODULE)
    remove_module = _refused("remove_module", ONE_MODULE)
    add_policy = _refused("add_policy", ONE_MODULE)
    remove_policy = _refused("remove_policy", ONE_MODULE)
    get_policy = _refused("get_policy", "Use get_module().")
    compute_actions = _refused("compute_actions", "Use get_module().forward_inference.")
    compute_single_action = _refused("compute_single_action", "Use get_module().forward_inference.")
    export_model = _refused("export_model", "Use save_to_path, and open the folder with thoraxrl.load.")
    export_policy_model = _refused("export_policy_model", "Use save_to_path, and open the folder with thoraxrl.load.")
    export_policy_checkpoint = _refused("export_policy_checkpoint", "Use get_module().save_to_path.")
    evaluate_offline = _refused("evaluate_offline", "Use evaluate(), or thoraxrl.evaluate for other data.")
