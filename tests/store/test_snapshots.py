import numpy as np
import pytest

from prefixhunter.store import snapshots
from prefixhunter.store.errors import StateError
from prefixhunter.store.folder import StateFolder, kept_secret
from prefixhunter.store.snapshots import Snapshots
from tests.outputs.rigs import full_disk


def state(generation):
    return {
        "tree.keys": np.arange(20, dtype="u8") + generation,
        "names": np.array(["a", "é"]),
        "table": np.ones(2, [("x", "f4"), ("y", "u1")]),
        "generation": np.array(generation),
    }


def same(arrays, wanted):
    return arrays.keys() == wanted.keys() and all(
        arrays[name].dtype == array.dtype and np.array_equal(arrays[name], array)
        for name, array in wanted.items()
    )


@pytest.fixture
def saved(tmp_path):
    saved = Snapshots(tmp_path, "engine")
    assert saved.load() is None
    assert saved.save([state(1)]) and saved.save([state(2)])
    return saved


def test_damage_anywhere_gives_the_same_arrays_or_those_before(saved):
    sound, fell_back = saved.latest.read_bytes(), 0
    for at in range(0, len(sound), 3):
        for damaged in (sound[:at], sound[:at] + bytes([sound[at] ^ 0x11]) + sound[at + 1 :]):
            saved.latest.write_bytes(damaged)
            reader = Snapshots(saved.latest.parent, "engine")
            assert same(reader.load(), state(1 if reader.notice else 2))
            fell_back += bool(reader.notice)
    assert fell_back > len(sound) / 3


def test_a_damaged_snapshot_never_displaces_the_sound_one(saved):
    saved.latest.write_bytes(b"rubbish")
    saved.load()
    assert "engine.npz is damaged" in saved.notice and "the one before" in saved.notice
    saved.save([state(3)])
    saved.latest.unlink()
    assert same(saved.load(), state(1))


def test_a_newer_format_is_refused_untouched(saved, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "FORMAT", snapshots.FORMAT + 1)
        saved.save([state(3)])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(StateError, match="newer prefixhunter"):
        saved.load()
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_failed_save_costs_nothing(saved, tmp_path):
    with full_disk():
        worked = saved.save([state(3)])
    assert not worked and "cannot write" in saved.problem
    assert len(list(tmp_path.iterdir())) == 2 and same(saved.load(), state(2))
    assert saved.save([state(4)]) and saved.problem is None


def test_objects_are_not_pickled(saved):
    with pytest.raises(ValueError, match="allow_pickle"):
        saved.save([{"objects": np.array([{}])}])


def test_a_folder_has_one_user_at_a_time(tmp_path):
    first, second = StateFolder(tmp_path / "state"), StateFolder(tmp_path / "state")
    first.open()
    with pytest.raises(StateError, match="another prefixhunter"):
        second.open()
    first.close()
    second.open()
    second.close()


def test_a_secret_is_written_once_and_private(tmp_path):
    assert [kept_secret(tmp_path / "s", fresh) for fresh in ("one", "two")] == ["one", "one"]
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]
