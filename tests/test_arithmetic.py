"""The arithmetic kernels against NumPy."""

import numpy as np
import pytest

from briskrl.algorithms.minibatches import in_order
from briskrl.engines.compiled.cnn import distinct_patches
from briskrl.kernels import matmul
from briskrl.kernels.exponential import exponentials
from briskrl.kernels.mlp import TANH, activate


def test_tanh_is_good_to_rounding():
    values = np.concatenate([np.linspace(-12, 12, 100_001), [1e-30, 1e30, np.nan]]).astype(
        "float32"
    )
    expected = np.tanh(values.astype(float))
    activate(values, TANH)
    np.testing.assert_allclose(values, expected, rtol=5e-7)


@pytest.mark.parametrize("changed", [0.0, 0.01, 1.0])
@pytest.mark.parametrize(("size", "stride"), [((4, 4), 2), ((5, 4), 2), ((8, 8), 4), ((3, 5), 1)])
def test_distinct_patches_are_those_that_numpy_finds(changed, size, stride):
    rng, shape = np.random.default_rng(0), (5, 2, 21, 18)
    images = (rng.integers(3, size=shape) * (rng.random(shape) < changed)).astype("uint32")
    words = 2 * size[0] * size[1]
    windows = np.lib.stride_tricks.sliding_window_view(images, size, (2, 3))
    expected = np.moveaxis(windows[:, :, ::stride, ::stride], 1, -1).reshape(5, -1, words)
    index, patches = (
        np.zeros(expected.shape[:2], "uint32"),
        np.zeros_like(expected.reshape(-1, words)),
    )
    slots = np.zeros(4 * index.size, "int32")
    count = distinct_patches(
        images.reshape(5, -1), (*shape[1:], *size, stride), index, patches, slots
    )
    np.testing.assert_array_equal(patches[index], expected)
    assert count == len(np.unique(expected.reshape(patches.shape), axis=0))


@pytest.mark.parametrize(
    "sizes",
    [(1, 3, 16), (7, 32, 5), (130, 80, 48), (5, 70, 9), (3, 512, 128), (9, 23, 144)],
    ids=str,
)
def test_products_equal_numpys(sizes):
    batch, fan_in, fan_out = sizes
    shapes = ((batch, fan_in), (fan_out, fan_in), (fan_out,), (batch, fan_out))
    arrays = [np.random.default_rng(0).normal(size=shape).astype("float32") for shape in shapes]
    (below, matrix, bias, above), results = arrays, [np.full_like(a, np.nan) for a in arrays]
    matmul.by_inputs(above, matrix, results[0])
    matmul.by_weights(above, below, results[1])
    matmul.column_sums(above, results[2])
    matmul.apply(below, matrix, bias, results[3])
    expected = (above @ matrix, above.T @ below, above.sum(0), below @ matrix.T + bias)
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    "sizes", [(1, 256, 1024), (5, 1024, 256), (17, 256, 512), (3, 300, 1200), (2, 804, 128)]
)
@pytest.mark.parametrize("turn", [0, 1])
def test_a_large_matrix_read_in_place_gives_numpys_product(sizes, turn):
    (rows, depth, width), rng = sizes, np.random.default_rng(0)
    above = rng.normal(size=(rows, depth)).astype("float32")
    matrix = matmul.aligned_floats(depth * width).reshape(depth, width)
    matrix[:], result = rng.normal(size=matrix.shape), np.full((rows, width), np.nan, "float32")
    matmul.by_inputs_again(above, matrix, result, turn)
    assert matrix.ctypes.data % 64 == 0
    np.testing.assert_allclose(result, above.astype(float) @ matrix, rtol=1e-5, atol=3e-4)


def test_exponentials_are_as_exact_as_float32_allows():
    values = np.float32([[*np.linspace(-86, 87, 9999), 0]])
    np.testing.assert_allclose(exponentials(values), np.exp(np.float64(values)), rtol=3e-7)
    np.testing.assert_equal(exponentials(np.float32([[-1e9, np.nan, 0]])), [[0, np.nan, 1]])


def test_a_large_rollout_is_dealt_evenly_and_each_minibatch_keeps_its_order():
    cells, rng = np.arange(0, 30, 3), np.random.default_rng(0)
    orders = np.array([in_order(cells, 3, rng.random(10)) for _ in range(3000)])
    assert (np.sort(orders) == cells).all()
    for minibatch in np.split(orders, [3, 6], axis=1):
        assert (np.diff(minibatch) > 0).all()
        shares = np.bincount(minibatch.ravel() // 3) / len(orders)
        np.testing.assert_allclose(shares, minibatch.shape[1] / 10, atol=0.03)
