import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from thoraxrl.data.feature_cache import FeatureCache
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.studies import UNCERTAIN
from thoraxrl.data.text import tokenise
from thoraxrl.data.vocabulary import END
from thoraxrl.envs import CLASSIFY_ENV_ID, REPORT_ENV_ID
from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.envs.features import FeatureEnvBatch
from thoraxrl.envs.making import EnvMaker
from thoraxrl.metrics.reports import score_reports

OURS = [id for id in gymnasium.registry if id.startswith("thoraxrl/")]


def earned(env, tokens):
    steps = [env.step(token) for token in tokens]
    assert [step[1:3] for step in steps[:-1]] == [(0, False)] * (len(tokens) - 1)
    assert steps[-1][2]
    return steps[-1][1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("id", OURS)
def test_gymnasium_accepts_it(id):
    check_env(gymnasium.make(id, image_size=32).unwrapped)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("id", OURS)
def test_it_vectorises(id, mode):
    envs = gymnasium.make_vec(id, 3, mode, image_size=32)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    steps = [envs.step(envs.action_space.sample()) for _ in range(70)]
    envs.close()
    assert all(observation in envs.observation_space for observation, *_ in steps)
    assert any(rewards.any() for _, rewards, *_ in steps)


@pytest.mark.parametrize("id", OURS)
def test_the_picture_shows_the_study_and_the_last_action(id):
    env = gymnasium.make(id, image_size=256, render_mode="rgb_array")
    observation, _ = env.reset(seed=1)
    before = env.render()
    assert np.array_equal(before[:256, :256, 0], observation["images"][0])
    env.step(5 if id == REPORT_ENV_ID else np.ones(4, int))
    assert not np.array_equal(env.render()[256:], before[256:])


def test_the_report_reward_is_the_papers_formula(few):
    env = gymnasium.make(REPORT_ENV_ID, data=few, image_size=16)
    words, reference = tokenise("The heart is enlarged. A pneumothorax is seen."), env.reset(seed=0)[1]["reference"]
    plain = score_reports([words], [reference]).each
    bleu = score_reports([[*words, "<end>"]], [[*reference, "<end>"]]).each["sentence_bleu_4"]
    mean = (5 * bleu + plain["meteor"] + 5 * plain["rouge_l"])[0] / 11
    tokens = [env.unwrapped.vocabulary.index(word) for word in words]
    assert earned(env, [*tokens, END]) == pytest.approx(((1 - np.tanh(mean)) ** 2 + 1) * mean)


def test_an_empty_report_earns_nothing_and_stopping_in_mid_sentence_costs(few):
    env = gymnasium.make(
        REPORT_ENV_ID, data=few, image_size=16, reward={"weights": {"bleu_4": 1}, "penalty_exponent": None}
    )
    target = env.reset(seed=0)[1]["target"]
    target = target[target >= 0].tolist()
    assert earned(env, target) == 1
    env.reset(seed=0)
    assert earned(env, [END]) == 0
    env.reset(seed=0)
    brevity_alone = np.exp(1 - len(target) / (len(target) - 2))
    assert earned(env, [*target[:-3], END]) < brevity_alone - 0.02


def test_a_word_outside_the_vocabulary_is_not_matched_by_unk(few):
    env = gymnasium.make(REPORT_ENV_ID, data=few, image_size=16, vocabulary=["<end>", "<unk>", "nothing"])
    env.reset(seed=0)
    assert earned(env, [1, 1, 1, 1, END]) < 0.001


def test_whole_reports_earn_what_their_steps_would_and_wrappers_are_obeyed(few):
    make = EnvMaker(REPORT_ENV_ID, {"data": read_dataset(few), "image_size": 16, "text": {"max_tokens": 9}}, {})
    batched, wrapped = EnvBatch(make), EnvBatch(lambda: gymnasium.wrappers.TransformReward(make(), lambda r: 2 * r))
    random = np.random.default_rng(0)
    tokens, lengths = random.integers(2, 20, (5, 3, 9)), random.integers(1, 11, (5, 3))
    tokens[np.arange(9) >= lengths[..., None] - 1] = END
    rewards = []
    for envs in (batched, wrapped):
        envs.reset([Key(seed) for seed in range(5)])
        rewards.append(envs.play(tokens, lengths.clip(max=9)).returns)
    assert rewards[0].std() > 0
    assert 2 * rewards[0] == pytest.approx(rewards[1])


@pytest.mark.parametrize(("uncertain", "first_reward"), [("ignore", 0), ("positive", 1), ("negative", -1)])
def test_each_call_earns_plus_or_minus_one(few, uncertain, first_reward):
    dataset = read_dataset(few)
    labels = dataset.split("train")[0].labels
    labels.clear()
    labels.update(Cardiomegaly=UNCERTAIN, Mass=1)
    env = gymnasium.make(CLASSIFY_ENV_ID, data=dataset, image_size=16, agents=2, uncertain=uncertain)
    env.reset(options={"studies": [0, 1]})
    _, reward, terminated, truncated, info = env.step(np.array([[1, 1, 1, 0], [1, 0, 0, 1]]))
    assert info["label_rewards"].tolist() == [[first_reward, -1, 1, 1], [first_reward, 1, -1, -1]]
    assert info["label_mask"].tolist() == [uncertain != "ignore", True, True, True]
    assert reward == pytest.approx((first_reward + 1) / info["label_mask"].sum())
    assert (terminated, truncated) == (False, False)
    assert env.step(np.zeros((2, 4), int))[2:4] == (False, True)


def test_features_are_computed_once_for_each_image_and_fingerprint(few):
    make, encoded = EnvMaker(REPORT_ENV_ID, {"data": read_dataset(few), "image_size": 16}, {}), []

    def encode(pixels):
        encoded.append(len(pixels))
        return pixels[..., None] / 2

    for fingerprint in ("one", "one", "other"):
        envs = FeatureEnvBatch(make, FeatureCache(encode, fingerprint))
        observations, _ = envs.reset([Key(0, {"study": study}) for study in (0, 1, 1)])
        features, counts, _ = envs.observed(observations)
        assert counts == [2, 1, 1]
        assert np.array_equal(features[2, ..., 0] * 2, observations[1]["images"][0])
    assert encoded == [3, 3]
