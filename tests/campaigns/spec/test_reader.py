import pytest

from ladderlab import InputError
from ladderlab.campaigns import load
from ladderlab.campaigns.spec.reader import shipped
from ladderlab.curves.settings import Window


@pytest.mark.parametrize("name", shipped())
def test_a_campaign_survives_its_own_toml(tmp_path, name):
    campaign = load(name, description='a "λ" \\ and\na line', alpha=1e-9)
    (tmp_path / "again.toml").write_text(campaign.to_toml(), encoding="utf-8")
    assert load(tmp_path / "again.toml") == campaign


def test_a_windows_editor_changes_nothing(tmp_path):
    text = shipped()["sidh-rpc"].read_text(encoding="utf-8").replace("\n", "\r\n")
    (tmp_path / "sidh-rpc.toml").write_bytes(text.encode("utf-8-sig"))
    assert load(tmp_path / "sidh-rpc.toml") == load("sidh-rpc")


def test_settings_take_dotted_keys_toml_values_and_bare_words():
    settings = ["steps=all", "seed = 5", f"fixed_secret={'12' * 32}"]
    campaign = load("x25519-rpc", [*settings, "variants.more.countermeasures=['blinding']"])
    assert (campaign.seed, campaign.fixed_secret) == (5, "12" * 32)
    assert campaign.window("randomized") == Window("ladder", 0, 255)
    assert campaign.window("more").last > 255
    assert load("sidh-rpc", ["region=finish"]).window("randomized") == Window("finish", 0, 1)


def test_an_operation_that_only_some_variants_perform():
    campaign = load("x25519-rpc", operations=["X2", "t1"])
    assert [campaign.kept_operations(name) for name in campaign.variants] == [["t1"], ["t1", "X2"]]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("tracs=10", "unknown key 'tracs'. Did you mean 'traces'"),
        ("scheme=x2559", "Did you mean 'x25519'"),
        ("target=cortex_m4", "Did you mean 'cortex-m4'"),
        ("test=Point", "Did you mean 'point'"),
        ("variants.randomized.countermeasures=['rcp']", "Did you mean 'rpc'"),
        ("variants.randomized.countermeasure=[]", "randomized: .*Did you mean 'countermeasures'"),
        ("variants.randomised.expect=leak", "Did you mean 'randomized'"),
        ("variants.randomized.traces=5", "for the whole campaign"),
        ("variants.randomized.blinding_bits=64", "needs 'blinding'"),
        ("variants.a={countermeasures=['blinding'], blinding_bits=7}", "multiple of 8"),
        ("expect=leak", r"belongs in a \[variants.NAME\]"),
        ("scope.nonsense=1", "scope: unknown key 'nonsense'"),
        ("traces='5000'", "valid integer"),
        ("traces=true", "valid integer"),
        ("traces=3", "two in each class"),
        ("traces=1000000000000", "less than or equal"),
        ("traces.a=1", "traces is not a table"),
        ("seed=2020-01-01", "no key takes a date"),
        ("alpha=nan", "alpha"),
        ("order=4", "order"),
        ("steps=[0,256]", "out of range.*255"),
        ("steps=[2,2]", "out of range"),
        ("steps=[0,1,2]", r"\[first, last\]"),
        ("region=isogeny", "x25519 has no isogeny region"),
        ("operations=['swop']", "Did you mean 'swap'"),
        ("operations=['X2']", "'unprotected' performs none"),
        ("operations=[]", "at least 1"),
        ("fixed_point=0x09", "fixed_point: .*hexadecimal"),
        ("fixed_secret=09", "fixed_secret: .*32 bytes, not 1"),
        ("test=attack", "gives no verdict"),
        ("variants={}", "at least 1"),
        ("variants={'../a'={}}", "cannot name a file"),
        ("variants={NUL={}}", "cannot name a file"),
        ("variants.Randomized.countermeasures=[]", "only in case"),
        ("name=../a", "cannot name a folder"),
        ("traces", "KEY=VALUE"),
    ],
)
def test_bad_settings_are_named(setting, message):
    with pytest.raises(InputError, match=message):
        load("x25519-rpc", [setting])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "scheme: this key is required"),
        (b'schema = "x25519"', "Did you mean 'scheme'"),
        (b'scheme = "x25519"\ntraces = 5,000', "not valid TOML.*line 2"),
        (b'scheme =\xa0"x25519"', "save it as UTF-8"),
        (b"#" * 2_000_000, "bytes long"),
    ],
    ids=range(5),
)
def test_bad_files_are_named(tmp_path, data, message):
    (tmp_path / "a.toml").write_bytes(data)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "a.toml")


def test_missing_campaigns_are_named():
    with pytest.raises(InputError, match="Did you mean 'sidh-rpc'"):
        load("sidh-rcp")
    with pytest.raises(InputError, match="does not exist"):
        load("mine.toml")


WINDOWS = 'description = "Prüfung"\r\nscheme = "x25519"\r\ntarget = "cortex-m4"\r\n'


def test_a_file_from_a_windows_editor_is_the_same(tmp_path):
    path = tmp_path / "a.toml"
    path.write_bytes(WINDOWS.replace("\r", "").encode())
    clean = load(path)
    for encoding in "utf-8", "utf-16-le", "utf-16-be":
        path.write_bytes(f"\ufeff{WINDOWS}".encode(encoding))
        assert load(path) == clean
    path.write_bytes(("# Prüfung\r\n" + WINDOWS.replace("ü", r"\u00fc")).encode("cp1252"))
    assert load(path) == clean


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (WINDOWS.encode("cp1252"), "save it as UTF-8"),
        ("scheme = “x25519”".encode(), "straight quotes"),
        (b'[firmware]\r\nelf = "C:\\Users\\mine.elf"\r\n', "Windows path in single quotes"),
        (b"[scope]\r\nnoise = 2,5", "decimal point"),
    ],
)
def test_an_editors_slip_is_named(tmp_path, data, message):
    (tmp_path / "a.toml").write_bytes(data)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "a.toml")
