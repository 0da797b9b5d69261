"""Every command from Python, in a script and in a notebook."""

import copy
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel

import briskrl
from tasks import Counter


@pytest.mark.slow
@pytest.mark.dependencies
def test_they_return_objects_and_print_nothing(train, cli, capsys):
    run = train("CartPole-v1", steps=1500)
    result = briskrl.evaluate(run, episodes=4, seed=3)
    assert result.interval[0] <= result.mean == sum(result.scores) / 4 <= result.interval[1]
    assert result.lengths == result.scores
    assert briskrl.report(run, out="a.html").is_file()
    assert briskrl.report([run, str(run.path)], out=Path("b.html")).is_file()
    assert briskrl.export(run, out="policy.onnx").stat().st_size > 1000
    diagnosis = briskrl.diagnose(run)
    assert [(each.code, each.run) for each in diagnosis.findings] == [("too-short", run.path)]
    assert capsys.readouterr() == ("", "")
    assert cli("diagnose", run.path)[1].strip() == str(diagnosis)
    said = cli("eval", run.path, "--episodes=4", "--seed=3", "--json")[1]
    assert json.loads(said)["scores"] == result.scores


def test_a_policy_is_scored_on_a_changed_environment(train):
    run = train(Counter, env_args={"length": 4}, steps=100)
    assert briskrl.evaluate(run, env=Counter, env_args={"reward": 2}).mean == 8
    with pytest.raises(briskrl.InputError, match="env="):
        briskrl.evaluate(run)
    with pytest.raises(briskrl.InputError, match="episodes must be"):
        briskrl.evaluate(run, episodes=0, env=Counter)


CELLS = (
    """
import briskrl, gymnasium
class Mine(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
run = briskrl.train(Mine, steps=2000, settings={"workers": 1}, out="run", quiet=True)
""",
    "briskrl.report(run, out='page.html'), briskrl.diagnose(run)",
    "print(len(briskrl.evaluate(run, 3, env=Mine).scores), run.summary['workers'])",
)


@pytest.mark.slow
def test_it_works_in_a_notebook_kernel(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    kernel, client = start_new_kernel()
    messages = []
    try:
        for cell in CELLS:
            reply = client.execute_interactive(cell, timeout=120, output_hook=messages.append)
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert "".join(m["content"]["text"] for m in messages if m["msg_type"] == "stream") == "3 1\n"


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))]
)
def test_a_policy_that_has_acted_can_be_copied(train, clone):
    policy = briskrl.load(train("Pendulum-v1", steps=300, eval_episodes=0))
    first, second = np.float32([[1, 0, 0], [0, 1, 4]])
    expected, _ = policy.act(second), policy.act(first)
    assert clone(policy).act(second) == expected != policy.act(first)
