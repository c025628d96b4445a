"""Bench files are only parsed here: no address in them is ever contacted."""

import tomllib

import pytest

from ladderlab import InputError
from ladderlab.acquisition.bench import Bench
from ladderlab.acquisition.config import ADDRESS_KEYS
from ladderlab.campaigns import load
from ladderlab.campaigns.backends.bench import bench_source
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.spec.bench_file import bench_from, load_bench, shipped_benches

BOARD = '[board]\nname = "frdm-k64f"\nport = "COM3"\n'
SCOPE = '[scope]\ndriver = "lecroy"\naddress = "VICP::192.0.2.1::INSTR"\n'
TWIN = '[virtual]\n[scope]\ndriver = "lecroy"\n'


@pytest.mark.parametrize("name", shipped_benches())
def test_every_shipped_file_is_valid_and_only_a_virtual_one_runs_by_name(name):
    config = load_bench(shipped_benches()[name])
    assert config.description
    if name == "virtual":
        assert load_bench(name) == config
    else:
        with pytest.raises(InputError, match="is an example: copy"):
            load_bench(name)


def test_the_thesis_bench():
    config = load_bench(shipped_benches()["thesis"])
    assert (config.board.name, config.scope["driver"]) == ("frdm-k64f", "lecroy")
    assert (config.scope["sample_rate"], config.virtual) == (5e9, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOARD, r"\[scope\] table is required"),
        (SCOPE, r"\[board\] name: this key is required"),
        (BOARD.replace("k64f", "k46f") + SCOPE, "Did you mean 'frdm-k64f'"),
        (BOARD + "buad = 9600\n" + SCOPE, r"\[board\] unknown key 'buad'. Did you mean 'baud'"),
        (BOARD + SCOPE.replace("lecroy", "LeCroy"), "Did you mean 'lecroy'"),
        (BOARD + SCOPE + "sample_rate = '5G'\n", r"\[scope\] sample_rate: it should be a valid"),
        (BOARD + SCOPE + "sample_rate = nan\n", r"\[scope\] sample_rate"),
        (BOARD + SCOPE + "[captur]\n", "Did you mean 'capture'"),
        (BOARD + SCOPE + "[capture]\nmargin = 0\n", r"\[capture\] margin"),
        ("board = 3\n" + SCOPE, r"should be a \[board\] table"),
        (BOARD + SCOPE + "[stage]\n", r"\[stage\] driver: this key is required"),
        (BOARD.replace("COM3", "chipwhisperer") + "reset = 'dtr'\n" + SCOPE, "nRST"),
        ("[virtual]\n" + SCOPE, "address: a virtual bench reaches only its own twins"),
        (BOARD + TWIN, "port: a virtual bench reaches only its own twins"),
        (TWIN + "[virtual.faults]\nhangs = 0.1\n", "Did you mean 'hang'"),
        (TWIN + "[virtual.faults]\nhang = 5\n", "less than or equal to 1"),
        (TWIN.replace("]\n", "]\nfaults = 3\n", 1), r"\[virtual.faults\] it should be a table"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(InputError, match=message):
        bench_from(tomllib.loads(text))


def test_files_as_editors_save_them(tmp_path):
    path, text = tmp_path / "lab.toml", BOARD + SCOPE
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_bench(path) == bench_from(tomllib.loads(text), "lab")
    path.write_bytes(text.encode("utf-16"))
    assert load_bench(path) == bench_from(tomllib.loads(text), "lab")
    with pytest.raises(InputError, match="Did you mean 'virtual'"):
        load_bench("virtaul")


@pytest.mark.whole
@pytest.mark.parametrize(
    ("name", "campaign", "changes"),
    [
        ("thesis", "x25519-rpc", {}),
        ("thesis", "sidh-rpc", {"sample_rate": 250e6}),
        ("launchpad-rigol", "sidh-rpc-msp430", {}),
        ("husky-stm32f3", "x25519-rpc", {}),
    ],
)
def test_an_example_holds_its_campaigns_window_on_the_twins(name, campaign, changes):
    data = tomllib.loads(shipped_benches()[name].read_text(encoding="utf-8"))
    for table in "board", "scope":
        data[table] = {k: v for k, v in data[table].items() if k not in ADDRESS_KEYS}
    data["scope"] |= changes
    with Bench(bench_from(data | {"virtual": {}})) as bench:
        source = bench_source(bench, Plan(load(campaign), "randomized"))
    assert source.samples_per_cycle >= 1
