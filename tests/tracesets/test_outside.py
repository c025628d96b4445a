"""Other people's files against the answers that their formats' own libraries gave."""

import hashlib
import json

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.analysis import Cpa, ttest
from ladderlab.campaigns.convert import import_traces
from ladderlab.campaigns.tvla import tvla
from ladderlab.tracesets.reading import Reading


@pytest.fixture(scope="module")
def expected(shared_data):
    return json.loads((shared_data / "expected.json").read_text())["files"]


def assert_matches(values, facts):
    flat = values.reshape(-1).astype(np.float64)
    assert flat.size == np.prod(facts["shape"])
    ours = [*flat[:8], flat[-1], flat.min(), flat.max(), flat.mean()]
    theirs = [*facts["first"], *(facts[key] for key in ("last", "min", "max", "mean"))]
    assert ours == pytest.approx(theirs, rel=1e-12, abs=1e-12)


def channels(facts):
    if "columns" in facts:
        return [{"volts": column} for column in facts["columns"][1:]]
    return facts.get("channels") or [{"traces": facts} if "shape" in facts else facts]


def test_every_file_gives_its_values(shared_data, expected, read, tmp_path):
    for number, (name, facts) in enumerate(expected.items()):
        source = shared_data / name
        if name.endswith("header.trc"):
            with pytest.raises(InputError, match="cut off: it has 357 of 804,357 bytes"):
                import_traces([source], tmp_path / "header.ets")
            continue
        if len(channels(facts)) > 1:
            with pytest.raises(InputError, match=f"has {len(channels(facts))} channels: CH ?1"):
                read(source)
        for channel, want in enumerate(channels(facts), 1):
            if len(channels(facts)) == 1:  # it need not be the instrument's first
                channel = None
            out, limit = (
                tmp_path / f"{number}-{channel}.ets",
                50 if "rows_in_file" in facts else None,
            )
            import_traces([source], out, traces=limit, reading=Reading(channel))
            traces, samples = read(out)
            assert np.array_equal(samples, read(source, channel=channel)[1][:limit])
            scale = traces.attributes
            if codes := want.get("traces") or want.get("raw"):
                assert samples.dtype.name == codes["dtype"]
                assert_matches(samples, codes)
            if "volts" in want:
                volts = samples.astype(float) * scale["volts_per_code"] + scale["volts_offset"]
                assert_matches(volts, want["volts"])
            header = want.get("header", {})
            if interval := want.get("dt") or header.get("horiz_interval"):
                assert scale["sample_rate"] * interval == pytest.approx(1, rel=1e-6)
            if start := want.get("t0") or header.get("horiz_offset"):
                assert traces.columns["start_time"]()[0] == pytest.approx(start, rel=1e-9)
            for column, values in want.get("metadata", {}).items():
                assert_matches(traces.columns[column](), values)
        if "columns" in facts:
            times = facts["columns"][0]
            rate = (
                (facts["rows"] - 1)
                / (times["last"] - times["min"])
                * (1000 if "pico" in name else 1)
            )
            assert scale["sample_rate"] == pytest.approx(rate, rel=1e-6)
        if "trigger_times" in facts:
            times = [traces.columns[column]().tolist() for column in ("trigger_time", "start_time")]
            assert times == facts["trigger_times"]
        for key, columns in {
            "first_data": ["data"],
            "first_plaintext": ["textin", "plaintext"],
            "first_ciphertext": ["textout"],
            "key": ["key"],
        }.items():
            if key in facts and (key, name[-4:]) != ("key", ".trs"):
                (column,) = set(columns) & set(traces.columns)
                assert bytes(traces.columns[column]()[0].tolist()).hex() == facts[key]
        if facts.get("first_title"):
            assert traces.columns["title"]()[0].decode() == facts["first_title"]
        if "first_k" in facts:
            assert int.from_bytes(traces.columns["k"]()[0].tobytes()) == int(facts["first_k"], 16)
        assert hashlib.sha256(source.read_bytes()).hexdigest() == facts["sha256"]


@pytest.mark.parametrize("attempt", [1, 3])
def test_two_sources_give_scipys_t(shared_data, expected, tmp_path, attempt):
    fixed, random = (f"traces/p256_fpga/attempt{attempt}_{k}_k.npz" for k in ("fixed", "random"))
    import_traces([shared_data / fixed], tmp_path / "a.ets", random=[shared_data / random])
    want = expected[fixed]["ttest_fixed_vs_random"]["max_abs_t"]
    assert tvla(tmp_path / "a.ets").summary["max_t"] == pytest.approx(want, rel=1e-9)


def test_a_folder_of_arrays_is_labelled_by_its_keys(shared_data, expected, tmp_path):
    folder, out = shared_data / "traces/opentitan_kmac_fvsr", tmp_path / "a.ets"
    with pytest.raises(InputError, match="50 labels for 51 traces"):
        import_traces([folder], out, groups="keylist")
    import_traces([folder], first := tmp_path / "first.ets", traces=50)
    assert import_traces([first], out, groups="keylist")["fixed_traces"] == 36
    want = expected["traces/opentitan_kmac_fvsr/traces.npy"]["ttest"]["max_abs_t"]
    assert tvla(out).summary["max_t"] == pytest.approx(want, rel=1e-9)


def test_each_scalar_bits_t_test(shared_data, expected, read):
    starts = np.load(shared_data / "traces/p256_fpga/ecc_cycles.npy")
    names = [name for name in expected if "first_k" in expected[name]]
    assert len(names) == 7
    for name in names:
        facts, (traces, samples) = expected[name], read(shared_data / name)
        bits = np.unpackbits(traces.columns["k"](), axis=1)
        if "segments" in facts:
            steps = samples[0, starts[:, None] + np.arange(4204)]
        elif "regularized_k" in facts:
            k = np.frombuffer(bytes.fromhex(facts["regularized_k"][2:]), np.uint8)
            bits, steps = np.tile(np.unpackbits(k)[:255], len(samples)), samples.reshape(-1, 170)
        else:
            steps = samples[:, 64:].reshape(-1, 64)
        t, want = ttest(steps, bits.reshape(-1)).t[0], facts["ttest"]
        assert np.bincount(bits.reshape(-1)).tolist() == want["n"]
        assert (abs(t).argmax(), (abs(t) > 4.5).sum()) == (want["argmax"], want["samples_over_4_5"])
        assert [*t[:4], t[want["argmax"]]] == pytest.approx(
            [*want["first_t"], want["t_at_argmax"]], rel=1e-9
        )


def aes_sbox():
    """The inverse in GF(2⁸), from the powers of 3, and then the affine map."""
    powers = [1]
    while len(powers) < 255:
        powers.append(powers[-1] ^ powers[-1] << 1 ^ 0x11B * (powers[-1] >> 7))
    inverse = np.zeros(256, int)
    inverse[powers] = [powers[-i] for i in range(255)]
    wide = np.bitwise_xor.reduce([inverse << shift for shift in range(5)])
    return (wide ^ wide >> 8 ^ 0x63).astype(np.uint8)


@pytest.mark.whole
@pytest.mark.parametrize("column", ["textin", "data", "ciphertext"])
def test_cpa_finds_the_aes_keys(shared_data, expected, read, column):
    suffix = {"textin": ".cwp", "data": ".trs", "ciphertext": ".ets"}[column]
    (name,) = (name for name in expected if "cpa" in expected[name] and name.endswith(suffix))
    (traces, samples), want, sbox = read(shared_data / name), expected[name]["cpa"], aes_sbox()
    texts = traces.columns[column]().astype(np.uint8)
    weight = np.array([value.bit_count() for value in range(256)], np.uint8)
    for j, key in enumerate(bytes.fromhex(want["best_guess"])):
        mixed = texts[:, j, None] ^ np.arange(256, dtype=np.uint8)
        last_round = np.argsort(sbox)[mixed] ^ texts[:, (j + 4 * (j % 4)) % 16, None]
        cpa = Cpa(traces.samples, 256, traces.dtype)
        cpa.update(samples, weight[last_round if column == "ciphertext" else sbox[mixed]])
        result = cpa.result()
        assert (result.best, abs(result.r[key]).argmax()) == (key, want["true_key_argmax"][j])
        assert result.peaks[key] == pytest.approx(want["true_key_max_abs_r"][j], rel=1e-9)


def test_a_projects_data_folder_is_not_reported_as_unread(shared_data, tmp_path):
    done = import_traces([shared_data / "traces/cw_projects"], tmp_path / "a.ets")
    assert (done["traces"], done["warnings"]) == (50, [])
