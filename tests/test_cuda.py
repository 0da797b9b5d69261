"""Every algorithm on a real GPU. The engines' own tests hold its updates equal to the CPU's."""

import pytest
import torch

import briskrl
from briskrl.engines.torch.network import new_module
from helpers import column, greedy_score, spec_for
from tasks import Masked, Quiz, Recall

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("error::UserWarning"),
]

IMAGE, BOX = {"observations": "image"}, {"actions": "box"}


@pytest.mark.parametrize(
    ("env", "arguments", "settings"),
    [
        (Quiz, IMAGE, {"algo": "ppo", "network": "impala", "steps": 5000}),
        (Quiz, {"observations": "image and vector"}, {"algo": "ppo", "steps": 5000}),
        (Recall, {}, {"algo": "ppo", "memory": "lstm", "steps": 20_000}),
        (Masked, {}, {"algo": "ppo", "asynchronous": True, "workers": 1}),
        (Quiz, BOX, {"algo": "a2c", "steps": 25_000}),
        (Masked, {}, {"algo": "a3c", "workers": 1, "steps": 20_000}),
        (Recall, {}, {"algo": "impala", "memory": "lstm", "steps": 25_000}),
        (Masked, {}, {"algo": "dqn", "value_bins": 32, "value_range": 8, "munchausen": 0.9}),
        (Quiz, IMAGE, {"algo": "pqn"}),
        (Masked, {}, {"algo": "apex", "workers": 1}),
        (Recall, {}, {"algo": "r2d2", "steps": 25_000}),
        (Masked, {}, {"algo": "dfp", "steps": 25_000}),
        (Quiz, BOX, {"algo": "sac", "prioritized": True, "heatup_steps": 300, "steps": 4000}),
        (Quiz, BOX | IMAGE, {"algo": "td3", "heatup_steps": 300, "steps": 3000}),
    ],
    ids=lambda value: value.get("algo", "") if isinstance(value, dict) else "",
)
def test_it_learns_on_cuda_and_plays_on_the_cpu(train, env, arguments, settings):
    run = train(env, env_args=arguments, device="cuda", **{"steps": 8000} | settings)
    assert run.summary["device"] == "cuda"
    assert greedy_score(run, env(**arguments), checkpoint="latest") > 0.85


def test_a_run_moves_between_the_gpu_and_the_cpu():
    for steps, device in ((4000, "cuda:0"), (8000, "cpu"), (12_000, "cuda")):
        run = briskrl.train(Masked, steps=steps, device=device, quiet=True)
        assert run.summary["device"] == device
    assert len(run.summary["resumed_at"]) == 2
    assert greedy_score(run, Masked(), checkpoint="latest") > 0.9


def test_a_seed_repeats_on_cuda(train):
    first, second = (
        train(Quiz, env_args=IMAGE, device="cuda", memory="lstm", steps=3000) for _ in range(2)
    )
    assert column(first, "Loss/Mean").tolist() == column(second, "Loss/Mean").tolist()


@pytest.mark.parametrize(("width", "device"), [(64, "cpu"), (4096, "cuda")])
def test_auto_takes_the_gpu_only_for_a_large_network(train, width, device):
    assert train(Quiz, hidden=[width, width], steps=1100).summary["device"] == device


def test_an_lstm_keeps_its_weights_in_the_flat_vector():
    module = new_module(spec_for(Recall, memory="lstm").policy, None)
    vector = module.flatten("cuda")
    module.lstm.flatten_parameters()
    vector.fill_(0.25)
    assert all((weights == 0.25).all() for weights in module.lstm.parameters())
