import json

import pytest

from ladderlab.acquisition.virtual.stages.stage import virtual_stage

pytest.importorskip("pyvisa")

BOARD_AND_SCOPE = """
board = { name = "frdm-k64f", port = "never opened" }
scope = { driver = "chipwhisperer" }
"""


def test_doctor_exits_with_2_on_a_problem_and_prints_the_remedy(cli, monkeypatch, tmp_path):
    for listing in "serial_ports", "usb_instruments":
        monkeypatch.setattr(f"ladderlab.campaigns.doctor.{listing}", list)
    well = cli("doctor")
    assert (well.status, well.out.splitlines()[-1]) == (0, "All is well.")
    (tmp_path / "file").touch()
    monkeypatch.setenv("LADDERLAB_CACHE", str(tmp_path / "file" / "cache"))
    assert "Set LADDERLAB_CACHE" in cli("doctor").out
    ill = cli("doctor", "--json")
    report = json.loads(ill.out)
    assert (ill.status, report["ok"]) == (2, False)
    assert [found["kind"] for found in report["findings"] if found["kind"]] == ["cache"]


@pytest.mark.whole
def test_both_work_on_the_shipped_virtual_bench(cli, tmp_path):
    doctor = cli("doctor", "x25519-rpc", "--bench", "virtual")
    assert (doctor.status, "simulated" in doctor.out) == (0, True), doctor.out
    options = "--grid", "3x1", "--x", "-1", "3", "--park", "--json"
    best = json.loads(cli("scan", "x25519-rpc", "--bench", "virtual", *options).out)["best"]
    assert (best["x"], best["y"]) == (1, 0)
    assert (tmp_path / "runs" / "x25519-rpc-virtual-scan" / "scan.png").exists()


def test_a_scan_needs_teaching_and_then_a_word_that_the_probe_has_stayed(
    cli, monkeypatch, tmp_path
):
    monkeypatch.setenv("LADDERLAB_STATE", str(tmp_path))
    with virtual_stage() as twin:
        table = twin.table | {"boot_seconds": 20}
        keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        (tmp_path / "lab.toml").write_text(f"{BOARD_AND_SCOPE}[stage]\n{keys}")
        assert "no taught origin" in cli("scan", "x25519-rpc", "--bench", "lab.toml").err
        assert cli("scan", "--teach", "--bench", "lab.toml").status == 0
        unvouched = cli("scan", "x25519-rpc", "--bench", "lab.toml", stdin=b"y\n")
        assert (unvouched.status, "--unmoved" in unvouched.err) == (2, True)
        assert not twin.path


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("scan x25519-rpc --teach --bench virtual", "--teach alone"),
        ("scan --bench virtual", "--teach alone"),
        ("scan --teach --bench virtual", "needs no teaching"),
        ("scan x25519-rpc --bench virtual --set traces=50", "--traces"),
        ("doctor x25519-rpc", "--bench"),
    ],
)
def test_misuse_is_refused(cli, arguments, cause):
    result = cli(*arguments.split())
    assert result.status == 2
    assert cause in result.err
