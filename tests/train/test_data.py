from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import tinygrad_bp as tb
from tinygrad_bp import nn

X = np.array([[0, 1, 3], [1, 0, 2], [1, 1, 5], [0, 0, 4], [1, 0, 7.0]])
Y = np.array([0, 1, 1, 0, 1])
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def trained(x, y, loss="cross_entropy", **options):
    tb.manual_seed(0)
    model = nn.Linear(3, 2 if loss == "cross_entropy" else 1, dtype=np.float32)
    tb.fit(model, x, y, loss, epochs=2, batch_size=2, **options)
    return tb.predict(model, x)


@pytest.mark.parametrize(
    "x",
    [
        X.tolist(),
        list(X),
        tuple(map(tuple, X.astype(int).tolist())),
        [[Decimal(v) for v in row] for row in X],
        np.asfortranarray(X),
        np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
        np.broadcast_to(X, X.shape),
        *[X.astype(dtype) for dtype in ("f2", ">f8", "u1", ">i4", np.longdouble, object)],
        np.ma.array(X),
        np.rec.fromarrays(X.T),
        tb.Tensor(X, requires_grad=True),
        FRAME,
        FRAME.astype({"a": bool, "b": "boolean", "c": "Int64"}),
        FRAME.astype({"a": "Float32", "b": object, "c": "category"}),
    ],
)
def test_any_form_of_x_gives_the_same_model(x):
    result = trained(x, Y)
    assert type(result) is np.ndarray and result.dtype == np.float32
    assert np.array_equal(result, trained(X, Y))


@pytest.mark.parametrize("loss", ["mse", "cross_entropy", "binary_cross_entropy"])
def test_any_form_of_y_gives_the_same_model(loss):
    series = [pd.Series(Y).astype(dtype) for dtype in ("Int8", "boolean", "category", object)]
    for y in [
        Y.tolist(),
        Y[:, None],
        Y.astype(float),
        Y.astype(bool),
        Y.astype("u1"),
        pd.DataFrame(Y),
        *series,
    ]:
        assert np.array_equal(trained(X, y, loss), trained(X, Y, loss))


def test_one_hot_targets_are_probabilities():
    np.testing.assert_allclose(trained(X, pd.get_dummies(Y)), trained(X, Y), rtol=1e-5)


def test_every_bad_column_is_named_at_once():
    frame = pd.DataFrame(
        {
            "island": ["Dream", "Biscoe", None],
            "mass": [1.0, np.nan, np.nan],
            "fine": [1, 2, 3],
            "eggs": pd.array([1, 2, None], "Int64"),
            "ringed": pd.array([None, True, False], "boolean"),
            "seen": np.array(["2007-11-11"] * 3, "datetime64[s]"),
            "code": pd.Categorical(["1", "2", "3"]),
        }
    )
    for use in (lambda model: tb.fit(model, frame, [0, 1, 2]), lambda model: tb.predict(model, frame)):
        with pytest.raises(ValueError) as caught:
            use(nn.Linear(7, 1))
        assert str(caught.value).splitlines()[1:-1] == [
            "  column 'island' holds text, such as 'Dream'",
            "  column 'mass' has 2 values that are missing (NaN), first in row 1",
            "  column 'eggs' has 1 value that is missing (NaN), first in row 2",
            "  column 'ringed' has 1 value that is missing (NaN), first in row 0",
            "  column 'seen' holds datetime64, such as '2007-11-11T00:00:00'",
            "  column 'code' holds text, such as '1'",
        ]
        assert "get_dummies" in str(caught.value) and "dropna" in str(caught.value)


def changed(value):
    rows = X.tolist()
    rows[3][1] = value
    return rows


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (changed(np.nan), Y, "column 1 has 1 value that is missing .NaN., first in row 3"),
        (changed(None), Y, "column 1 has 1 value that is missing"),
        (np.ma.masked_equal(X, 7), Y, "column 2 has 1 value that is missing"),
        (changed(-np.inf), Y, "infinite"),
        (np.array(changed(np.inf), "f2"), Y, "infinite"),
        (changed(1e300), Y, "infinite in float32, first in row 3"),
        (changed("n/a"), Y, r"but\n  column 1 holds text, such as 'n/a'\n"),
        (changed(1j), Y, "column 1 holds complex"),
        ([[1, 2, 3], [1, 2]], [0, 1], "rows of x differ in length"),
        (X, list("abbab"), "y must hold.*\n.*text, such as 'a'\n.*factorize"),
        (X, [0, 1, np.nan, 0, 1], "y must hold.*\n.*missing .NaN., first in row 2"),
        (X, Y[:4], r"x has shape \(5, 3\) and y has shape \(4,\)"),
        (X[:0], Y[:0], "at least one"),
        (X.T, Y[:3], r"x has shape \(3, 5\).*takes 3 inputs"),
        (X, None, "y must have one row per example"),
        (X, Y + 1, "y has 2 in row 1.*from 0 to 1"),
        (X, -Y, "y has -1 in row 1"),
        (X, Y / 2, "y has 0.5 in row 1"),
        (X, X, r"labels of shape \(5,\)"),
        (X, X[:, :2], "sum to 1"),
        (FRAME, pd.Series(Y)[::-1], "same index in different orders"),
    ],
)
def test_bad_data_is_named(x, y, message):
    with pytest.raises(ValueError, match=message):
        trained(x, y)


def test_targets_are_never_broadcast():
    with pytest.raises(ValueError, match=r"y has shape \(5,\).*\(5, 5\)"):
        tb.fit(nn.Linear(3, 5), X, Y)
    with pytest.raises(ValueError, match="targets from 0 to 1"):
        trained(X, 2 * Y - 1, "binary_cross_entropy")
    with pytest.raises(ValueError, match="With one output"):
        tb.fit(nn.Linear(3, 1), X, Y, "cross_entropy")


def test_validation_data_is_checked_too():
    with pytest.raises(ValueError, match="The validation y has 2"):
        trained(X, Y, validation=(X, Y + 1))
    with pytest.raises(ValueError, match=r"has columns \['c', 'b', 'a'\]"):
        trained(FRAME, Y, validation=(FRAME[["c", "b", "a"]], Y))


def test_sparse_matrices_name_the_cure():
    with pytest.raises(TypeError, match="toarray"):
        trained(scipy.sparse.csr_array(X), Y)


def test_indices_stay_whole_for_an_embedding():
    model = nn.Sequential(nn.Embedding(8, 2), nn.Flatten(), nn.Linear(6, 1)).astype(np.float32)
    assert tb.fit(model, X, Y, epochs=2).epochs == 2
    assert np.array_equal(tb.predict(model, X), model(X.astype(int)).numpy())
    with pytest.raises(ValueError, match="takes indices, but x holds 0.5"):
        tb.predict(model, X / 2)


def test_a_model_may_declare_its_input_dtype():
    class Table(nn.Module):
        input_dtype = np.int64

        def __init__(self):
            self.values = nn.Parameter(np.zeros(2))

        def forward(self, x):
            return self.values[x]

    model = Table()
    tb.fit(model, [0, 1], [3, 5], optimizer=tb.optim.SGD(model.parameters(), 1.0), epochs=1)
    assert tb.predict(model, [1, 0]).tolist() == [5, 3]


def test_columns_that_have_moved_since_training_are_refused():
    model = nn.Linear(3, 1)
    tb.fit(model, FRAME, Y, epochs=1)
    for moved in FRAME[["c", "b", "a"]], FRAME.iloc[0, ::-1], FRAME.set_axis(["b", "c", "d"], axis=1):
        with pytest.raises(ValueError, match=r"was trained on \['a', 'b', 'c'\]"):
            tb.predict(model, moved)
    with pytest.raises(ValueError, match="was trained on"):
        tb.fit(model, FRAME.iloc[:, ::-1], Y)
    assert np.array_equal(tb.predict(model, FRAME.rename(columns=str.upper)), tb.predict(model, X))


def test_outputs_that_would_be_squashed_twice_get_a_warning():
    with pytest.warns(UserWarning, match="ends in Sigmoid"):
        tb.fit(nn.Sequential(nn.MLP([3, 2, 1], output="sigmoid")), X, Y, "binary_cross_entropy", epochs=1)
