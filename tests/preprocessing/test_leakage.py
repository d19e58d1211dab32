import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
NOISE, SIZE = RANDOM.normal(size=(2, 200))
LARGE = SIZE > 0


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (np.arange(200), LARGE, "is different in every row"),
        ([f"c{row}" for row in range(200)], SIZE, "is different in every row"),
        (SIZE, LARGE, "gives the target away"),
        (np.where(LARGE, "closed", RANDOM.choice(["a", "b"], 200)), LARGE, "gives the target away"),
        (np.where(LARGE, NOISE, np.nan), LARGE, "gives the target away"),
        (3 - 2 * SIZE, SIZE, "gives the target away"),
        (LARGE, np.column_stack([NOISE > 0, LARGE]).tolist(), "gives the target away"),
    ],
)
def test_a_key_or_a_leak_draws_a_warning(prepared, x, y, expected):
    (warning,) = prepared({"x": x, "y": y}).warnings
    assert warning.startswith(f'Field "x" {expected}')


@pytest.mark.parametrize("y", [SIZE, LARGE, SIZE.max() == SIZE])
def test_honest_features_draw_none(prepared, y):
    columns = {"strong": SIZE + NOISE / 5, "constant": [1] * 200, "empty": [np.nan] * 200}
    assert prepared({**columns, "y": y}).warnings == []
