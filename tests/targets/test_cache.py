from concurrent.futures import ThreadPoolExecutor

import pytest

from ladderlab.targets.cache import cached


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("LADDERLAB_CACHE", str(tmp_path))


def test_many_ask_and_one_builds(tmp_path):
    builds = []

    def make(folder):
        builds.append(folder)
        (folder / "made").write_bytes(b"whole")
        return folder / "made"

    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(lambda _: cached("kind/a.bin", make).read_bytes(), range(8)))
    assert (found, len(builds)) == ({b"whole"}, 1)


def test_a_failed_build_leaves_nothing_that_looks_built(tmp_path):
    def make(folder):
        (folder / "half").touch()
        raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        cached("image", make)
    assert {path.name for path in tmp_path.iterdir()} <= {"image.lock"}


@pytest.mark.parametrize("whole_folder", [False, True])
@pytest.mark.parametrize("damage", ["cut", "changed", "deleted", "seal"])
@pytest.mark.parametrize("earlier_release", [False, True])
def test_what_is_damaged_is_built_again(tmp_path, whole_folder, damage, earlier_release):
    builds, seal = [], tmp_path / "entry.sha256"

    def make(folder):
        builds.append(folder)
        (folder / "build").mkdir()
        (folder / "build/image").write_bytes(b"whole")
        return folder / ("build" if whole_folder else "build/image")

    def image():
        return cached("entry", make) / ("image" if whole_folder else "")

    file = image()
    if earlier_release:
        seal.unlink()
    assert (image(), len(builds)) == (file, 1)
    if damage == "deleted":
        file.unlink()
    else:
        (seal if damage == "seal" else file).write_bytes(b"whale" if damage == "changed" else b"w")
    assert (image().read_bytes(), image().read_bytes(), len(builds)) == (b"whole", b"whole", 2)
