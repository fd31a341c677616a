"""A sequential decision: read the frontal view, then either answer or pay to see the lateral."""

import numpy as np
from gymnasium import spaces

from thoraxrl.envs.classify import IGNORED, ClassificationEnv, call_space, judge_calls


class LateralEnv(ClassificationEnv):
    """An episode is one study. To try it on phantoms, `obscured` blacks out that share of the frontals' lower parts."""

    decision_names = ("Lateral",)

    def __init__(self, cost: float = 0.1, obscured: float = 0, agents: int = 1, label_names=None, **arguments) -> None:
        findings = [name for name in label_names or () if name not in self.decision_names]
        super().__init__(**arguments | {"episode_length": 1}, label_names=findings)
        self.cost, self.obscured, self.label_names = cost, obscured, (*self.label_names, *self.decision_names)
        self.action_space = call_space(agents, len(self.label_names))
        self.observation_space["lateral_to_see"] = spaces.Box(0, 1, (1,), np.int8)

    def reset(self, **arguments) -> tuple[dict, dict]:
        self.study, info = super().reset(**arguments)
        if np.random.default_rng(list(info["study"].encode())).random() < self.obscured:
            self.study["images"][0, self.study["images"].shape[1] * 2 // 5 :] = 0
        self.info, self.shown = info | {"targets": np.append(info["targets"], IGNORED)}, 1
        return self.observe(), self.info

    def step(self, action) -> tuple[dict, float, bool, bool, dict]:
        reward, judged = judge_calls(action, self.info["targets"])
        rewards, mask = judged["label_rewards"], judged["label_mask"]
        asks = bool(np.atleast_2d(action)[0, -1]) and self.shown == 1
        if asks:  # The calls do not count yet.
            self.shown, reward, rewards[:], mask[:] = np.inf, -self.cost, 0, False
        rewards[:, -1], mask[-1] = reward, True  # The decision earns the whole step's reward.
        return self.observe(), reward, not asks, False, self.info | judged

    def observe(self) -> dict:
        views = self.study["views"] * (np.arange(len(self.study["views"])) < self.shown)
        waiting = np.array([views.sum() < self.study["views"].sum()], np.int8)
        images = self.study["images"] * views[:, None, None].astype(np.uint8)
        return self.study | {"images": images, "views": views, "lateral_to_see": waiting}
