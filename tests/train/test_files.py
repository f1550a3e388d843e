import io
import json
import os
import stat
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import tinygrad_bp as tb
from tinygrad_bp.train.files import MANIFEST

FIXTURES = Path(__file__).parents[1] / "fixtures"

dtypes = st.one_of(npst.boolean_dtypes(), npst.integer_dtypes(), npst.floating_dtypes())
arrays = npst.arrays(dtypes, npst.array_shapes(min_dims=0, min_side=0, max_side=3))
plain = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=4))
keys = st.one_of(st.sampled_from(["a", "a/a", "a_a", "", "..", "file", MANIFEST, 0, "0", (1, 2)]), st.text())
trees = st.recursive(
    st.one_of(arrays, arrays.map(np.transpose), plain, st.just(np.float32(1.5))),
    lambda inner: st.one_of(st.lists(inner), st.lists(inner).map(tuple), st.dictionaries(keys, inner)),
    max_leaves=8,
)


def spelled_out(tree):
    if isinstance(tree, (np.ndarray, np.generic)):
        return type(tree), tree.dtype, tree.shape, tree.tobytes()
    if isinstance(tree, (dict, list, tuple)):
        return type(tree), [spelled_out(item) for item in (tree.items() if isinstance(tree, dict) else tree)]
    return repr(tree)


def saved(state):
    file = io.BytesIO()
    tb.save(state, file)
    return file.getvalue()


@given(trees)
def test_round_trip(tree):
    assert spelled_out(tb.load(io.BytesIO(saved(tree)))) == spelled_out(tree)


def test_keys_that_share_a_member_name_stay_apart():
    state = {key: np.full(2, at) for at, key in enumerate(["a/b", "a_b", "a b", 0, "0", MANIFEST])}
    assert spelled_out(tb.load(io.BytesIO(saved(state)))) == spelled_out(state)


def test_a_model_file_is_an_ordinary_npz(tmp_path):
    model = tb.nn.MLP([2, 3, 1])
    tb.save(dict(model.named_parameters()), tmp_path / "weights")
    assert os.listdir(tmp_path) == ["weights"]
    with np.load(tmp_path / "weights") as file:
        assert np.array_equal(file["0.weight"], model[0].weight.data)


def test_format_1_stays_readable():
    expected = {
        "model": {"weight": np.array([[1.5, -2.0], [0.25, 4.0]], np.float32), "bias": np.array([0.5, -1.0])},
        "notes": ["naïve", None, True, 3, 2**70, 0.1, float("inf"), (1, 2), {}],
        7: np.int16(-3),
    }
    state = tb.load(FIXTURES / "format1.npz")
    assert spelled_out(state) == spelled_out(expected)
    layer = tb.nn.Linear(2, 2)
    layer.load_state_dict(state["model"])
    assert tb.predict(layer, [1, 1]).tolist() == [0.0, 3.25]


def test_every_truncation_is_refused():
    whole = saved({"w": np.arange(4.0)})
    for length in range(len(whole)):
        with pytest.raises(ValueError, match="Cannot load"):
            tb.load(io.BytesIO(whole[:length]))


def test_no_flipped_bit_changes_the_contents_silently():
    state = {"w": np.arange(4.0), "n": 3}
    whole = saved(state)
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        try:
            assert spelled_out(tb.load(io.BytesIO(damaged))) == spelled_out(state)
        except ValueError as error:
            assert "Cannot load" in str(error)


def forged(content, version=1, **members):
    file = io.BytesIO()
    manifest = np.frombuffer(json.dumps({"format": version, "content": content}).encode(), np.uint8)
    np.savez_compressed(file, **{MANIFEST: manifest}, **members)
    return file


def test_foreign_and_newer_files(tmp_path):
    np.savez(tmp_path / "plain.npz", w=np.ones(2))
    with pytest.raises(ValueError, match=r"plain.npz.*not written by tb.save.*np.load"):
        tb.load(tmp_path / "plain.npz")
    with pytest.raises(ValueError, match="format 2.*newer"):
        tb.load(forged(None, version=2))
    with pytest.raises(FileNotFoundError):
        tb.load(tmp_path / "absent.npz")


def test_nothing_is_unpickled(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ValueError, match="holds object"):
        tb.load(forged({"array": "w"}, w=np.array([MakesFolder()])))
    assert not os.listdir(tmp_path)


def test_the_size_limit():
    zeros = forged({"array": "w"}, w=np.zeros(10**6))
    assert len(zeros.getvalue()) < 10**5
    with pytest.raises(ValueError, match=r"8,00\d,\d+ bytes.*1,000,000.*max_bytes"):
        tb.load(zeros, max_bytes=10**6)
    assert tb.load(zeros).shape == (10**6,)
    with pytest.raises(ValueError, match="damaged"):  # one member, listed again and again
        tb.load(forged({"list": [{"array": "w"}] * 2}, w=np.zeros(3)))


def test_a_header_cannot_claim_more_than_the_member_holds():
    file = forged({"array": "w"})
    with zipfile.ZipFile(file, "a") as archive, archive.open("w.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f8", "fortran_order": False, "shape": (2**50,)}
        )
    with pytest.raises(ValueError, match="does not fit its shape"):
        tb.load(file)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"net": tb.nn.Linear(1, 1)}, r"state\['net'\], a Linear.*state_dict"),
        ([np.array([None])], r"state\[0\], a ndarray of object"),
        (np.ma.array([1.0], mask=[True]), "MaskedArray"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(tmp_path, state, message):
    tb.save("old", tmp_path / "f.npz")
    with pytest.raises(TypeError, match=message):
        tb.save(state, tmp_path / "f.npz")
    assert tb.load(tmp_path / "f.npz") == "old"


def test_a_full_disk_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    tb.save("old", tmp_path / "f.npz")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        tb.save("new", tmp_path / "f.npz")
    assert os.listdir(tmp_path) == ["f.npz"] and tb.load(tmp_path / "f.npz") == "old"


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_links_and_permissions_survive(tmp_path):
    tb.save("old", tmp_path / "real.npz")
    (tmp_path / "real.npz").chmod(0o600)
    (tmp_path / "link.npz").symlink_to("real.npz")
    tb.save("new", tmp_path / "link.npz")
    assert (tmp_path / "link.npz").is_symlink() and tb.load(tmp_path / "real.npz") == "new"
    assert stat.S_IMODE((tmp_path / "real.npz").stat().st_mode) == 0o600


def test_bad_destinations(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        tb.save({}, tmp_path / "absent" / "f.npz")
    with pytest.raises(OSError, match="not a regular file"):
        tb.save({}, tmp_path)
    with pytest.raises(TypeError, match=r"save\(state, path\)"):
        tb.save("f.npz", {})
