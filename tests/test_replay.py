"""The replay's windows, frames and priorities, against hand-worked values and a plain list."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from briskrl.algorithms.returns import n_step
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ActionSpec, Part, PolicySpec
from briskrl.engines.inputs import Inputs
from briskrl.replay import sum_tree
from briskrl.replay.buffer import Replay, Window, bytes_per_step


def spec_of(stack=1):
    return PolicySpec(parts=(Part((1,), "float32"),), actions=ActionSpec((2,)), stack=stack)


def ages_of(lengths):
    return np.concatenate([np.arange(length + 1) for length in lengths])


def feed(replay, spec, episode_steps, length, column=0, terminal=False):
    """Rows show their own number and pay their age. Returns the number of the newest row."""
    last, newest = np.append(episode_steps[1:] == 0, True), 0
    for start in range(0, len(episode_steps) - length, length):
        rollout, rows = Rollout.empty(spec, length, 1), slice(start, start + length + 1)
        rollout.episode_step[:, 0] = rollout.reward[:, 0] = episode_steps[rows]
        rollout.last[:, 0], rollout.terminal[:, 0] = last[rows], last[rows] & terminal
        newest = start + length
        rollout.observations[0][:, 0, 0] = np.arange(start - rollout.history, newest + 1)
        rollout.first = column
        replay.add(rollout)
    return newest


def targets(replay, value):
    """By age, with n = 3, gamma = 0.5, and the same `value` everywhere."""
    windows = replay.sample(300, Window(0, 1, 3))
    returns, discounts = np.zeros((2, 300, 1))
    flat = (replay.reward.ravel(), replay.terminal.ravel())
    n_step(
        windows.cells,
        windows.spans,
        0,
        3,
        *flat,
        0.5,
        1.0,
        returns,
        discounts,
        np.zeros((300, 1), int),
    )
    return sorted(
        set(
            zip(
                replay.episode_step.take(windows.starts),
                (returns + discounts * value)[:, 0],
                strict=True,
            )
        )
    )


@pytest.mark.parametrize("episodes", [1, 9], ids=["fresh", "wrapped"])
@pytest.mark.parametrize(
    ("terminal", "expected"), [(False, [3.75, 5.5, 7]), (True, [2.75, 3.5, 3])]
)
def test_n_step_targets_by_hand(episodes, terminal, expected):
    replay = Replay(spec_of(), 10, 1, 0.0, np.random.default_rng(0))
    feed(replay, spec_of(), ages_of([3] * episodes), 1, terminal=terminal)
    assert targets(replay, 8) == list(enumerate(expected))


def test_a_return_bootstraps_early_at_the_write_head_and_stops_at_a_lost_life():
    replay = Replay(spec_of(), 10, 1, 0.0, np.random.default_rng(0))
    feed(replay, spec_of(), np.arange(4), 2)
    assert targets(replay, 8) == [(0, 1 + 1 + 2), (1, 2 + 4)]
    replay.terminal[1] = True
    assert targets(replay, 8) == [(0, 1), (1, 2 + 4)]


@given(
    lengths=st.lists(st.integers(1, 9), min_size=3, max_size=12),
    length=st.integers(1, 4),
    stack=st.integers(1, 4),
    spare=st.integers(0, 20),
    window=st.builds(Window, st.integers(0, 5), st.integers(1, 5), st.integers(1, 5)),
    column=st.integers(0, 2),
)
def test_windows_and_stacks_equal_a_plain_lists(lengths, length, stack, spare, window, column):
    spec, episode_steps, rows = spec_of(stack), ages_of(lengths), length + stack + 1 + spare
    replay = Replay(spec, 3 * rows, 3, 0.0, np.random.default_rng(0))
    newest = feed(replay, spec, episode_steps, length, column)
    last = np.append(episode_steps[1:] == 0, True)
    held = range(max(0, newest + 1 - rows), newest + 1)
    whole = range(max(0, newest + stack - rows), newest + 1)  # with all the frames they stack on
    assert replay.episodes == last[held].sum()
    assert replay.steps == (~last[held[:-1]]).sum()

    windows = replay.sample(600, window)
    shown = replay.observations[0].take(windows.cells).astype(int)
    stacks = Inputs(spec, Scaling(spec))(replay, windows.starts)
    starts = shown[:, window.burn_in]
    assert set(starts) == {row for row in whole[:-1] if not last[row]}
    for n in np.unique(starts, return_index=True)[1]:
        start, (first, final) = starts[n], windows.spans[n]
        begun = start - episode_steps[start]
        reach = range(start - window.burn_in, start + window.length + window.ahead)
        expected = [row for row in reach if row in whole and row - episode_steps[row] == begun]
        assert shown[n, first : final + 1].tolist() == expected
        assert set(shown[n]) == set(expected)
        assert stacks[n].tolist() == [max(start - back, begun) for back in range(stack)][::-1]


def test_a_replaced_actors_episode_ends_as_at_a_time_limit():
    replay = Replay(spec_of(), 20, 1, 0.0, np.random.default_rng(0))
    for _ in range(2):
        feed(replay, spec_of(), np.arange(4), 2)
    assert targets(replay, 8) == [(0, 1 + 1 + 2), (1, 2 + 4)]
    assert (replay.steps, replay.episodes) == (4, 1)


def test_sequences_start_at_every_stride_with_the_actors_priorities():
    replay = Replay(spec_of(), 20, 1, 1.0, np.random.default_rng(0), stride=3)
    rollout = Rollout.empty(spec_of(), 8, 1)
    rollout.episode_step[:, 0] = np.arange(9)
    replay.add(rollout, np.arange(1.0, 9))
    counts = np.bincount(replay.sample(30_000, Window(0, 6, 1)).starts)
    np.testing.assert_allclose(counts / 2500, [1, 0, 0, 4, 0, 0, 7], rtol=0.05)


def test_priorities_by_hand():
    replay = Replay(spec_of(), 8, 1, 1.0, np.random.default_rng(0))
    feed(replay, spec_of(), np.arange(6), 4)
    replay.prioritize(np.arange(4), np.array([1.0, -2, 3, 4]))
    windows = replay.sample(40_000, Window(0, 1, 1), importance=1.0)
    np.testing.assert_allclose(
        np.bincount(windows.starts) / 40_000, [0.1, 0.2, 0.3, 0.4], atol=0.01
    )
    np.testing.assert_allclose(windows.weights, 1 / (windows.starts + 1), rtol=1e-5)

    feed(replay, spec_of(), np.arange(4, 6), 1)
    assert np.mean(replay.sample(40_000, Window(0, 1, 1)).starts == 4) == pytest.approx(
        4 / 14, 0.05
    )


@pytest.mark.parametrize("size", [1, 8, 9, 64, 65, 1000])
def test_no_empty_leaf_is_drawn_after_many_updates(size):
    tree, rng = sum_tree.SumTree(size), np.random.default_rng(0)
    for _ in range(100):
        tree.assign(rng.integers(size, size=1000), 10.0 ** rng.uniform(-9, 9, 1000))
    kept = {size // 2, size - 1}
    tree.assign(np.arange(size), np.isin(np.arange(size), list(kept)) * 1e-9)

    def draw(shares):
        sum_tree.draw(tree.nodes, tree.levels, shares, 0, leaves := np.empty(len(shares), np.int64))
        return leaves.tolist()

    assert set(draw(rng.random(1000))) == kept
    assert draw(np.array([0.0, 1.0])) == [size // 2, size - 1]


def test_an_atari_step_is_little_more_than_its_frame():
    spec = PolicySpec(parts=(Part((1, 84, 84), "uint8"),), actions=ActionSpec((18,)), stack=4)
    replay = Replay(spec, 20_000, 4, 0.6, np.random.default_rng(0))
    arrays = (*replay.copy_out(0, 4, 0, 5000).values(), replay.state()["priorities"])
    stored = sum(array.nbytes for array in arrays)
    assert 84 * 84 < stored / 20_000 <= bytes_per_step(spec) <= 7500
