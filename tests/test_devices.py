"""The choice of a device, on faked timings."""

import pytest

import briskrl
from briskrl.engines import accelerators
from briskrl.run.plan import devices


@pytest.mark.parametrize(
    ("times", "chosen", "reason"),
    [
        ({"cpu": 0.02, "cuda": 0.004, "mps": 0.01}, "cuda", "20 ms on cpu, 4 ms on cuda, 10 ms"),
        ({"cpu": 0.002, "cuda": 0.005}, "cpu", "2 ms on cpu, 5 ms on cuda"),
        ({"cpu": 0.01, "cuda": 0.009}, "cpu", "9 ms on cuda"),
        ({"cpu": 0.0001, "cuda": 0.0}, "cpu", "no GPU would beat"),
        ({"cpu": 0.01, "cuda": None}, "cpu", "cuda failed: out of memory"),
        ({"cpu": 0.01}, "cpu", "no GPU found"),
    ],
)
def test_the_faster_device_is_taken_with_its_reason(times, chosen, reason):
    def seconds_on(device):
        if times[device] is None:
            raise RuntimeError("out of memory\nand more")
        return times[device]

    device, why = devices.fastest(seconds_on, lambda: list(times)[1:])
    assert (device, reason in why) == (chosen, True)


@pytest.mark.slow
def test_a_run_times_real_updates(monkeypatch, capsys):
    """PyTorch's "cpu:0" takes the path that a GPU would."""
    monkeypatch.setattr(accelerators, "may_have_one", lambda: True)
    monkeypatch.setattr(accelerators, "accelerators", lambda: ["cpu:0"])
    monkeypatch.setattr(devices, "_UNBEATABLE", 0)
    monkeypatch.setattr(devices, "_CLEARLY", 1e6)
    run = briskrl.train("CartPole-v1", steps=2000, settings={"memory": "lstm", "workers": 0})
    assert (run.summary["device"], run.summary["engine"]) == ("cpu:0", "torch")
    assert "ms on cpu:0" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "message"), [("cuda:99", "PyTorch finds"), ("gpu", "cuda:N")])
def test_a_device_that_is_not_there_is_refused(cli, name, message):
    status, _, error = cli("train", "CartPole-v1", "--device", name)
    assert (status, message in error) == (2, True)
