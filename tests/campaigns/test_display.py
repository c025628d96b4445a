from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.analysis import ttest
from ladderlab.analysis.attacks import Guess, Result
from ladderlab.analysis.verdict import Coverage
from ladderlab.campaigns import Results, StatusLine, Tabulated, figures, load
from ladderlab.campaigns.outcome import conclude
from ladderlab.tracesets import open_traces

MARKUP = '</div><img src=x onerror="go()"> &lt; $x^2$'
TAGS = {"div", "strong", "span", "details", "summary", "table", "thead", "tbody", "tr", "th", "td"}


class Page(HTMLParser):
    def __init__(self, value):
        super().__init__()
        self.open, self.texts = [], []
        self.feed(value._repr_html_())
        assert not self.open
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS
        assert self.open or "mathjax_ignore" in dict(attributes)["class"]
        self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.texts += [data] if data.strip() else []


def result_of(count=200, shift=0):
    traces = np.random.default_rng(1).normal(size=(count, 10))
    traces[::2, 7] += shift
    return ttest(traces, np.arange(count) % 2)


def outcome_of(result, **attributes):
    return conclude([result.evidence()], Coverage(), attributes, result.alpha, {})


def test_a_t_test_shows_what_qualifies_its_verdict():
    quiet = result_of()
    assert "t-test no leak detected" in Page(quiet).text
    assert f"Cohen's d of {quiet.detectable_effect:.3g}" in Page(quiet).text
    assert "Strongest sample 7" in Page(result_of(shift=3)).text
    few = result_of(count=10)
    assert "t-test inconclusive" in Page(few).text
    assert few.causes[0] in Page(few).texts


def test_results_show_each_variant_its_origin_and_what_was_expected(tmp_path):
    campaign = load("x25519-rpc", description=MARKUP)
    attacked = outcome_of(result_of(), simulated=True, model=MARKUP)
    attacked.summary["attacks"] = {"cpa": {"status": "refused", "reason": MARKUP}}
    variants = {"unprotected": attacked, "randomized": outcome_of(result_of(), simulated=False)}
    text = Page(Results(campaign, tmp_path, variants)).text
    assert text.count(MARKUP) == 3
    assert "unprotected no leak detected Expected leak Protection none" in text
    assert "randomized no leak detected Protection rpc" in text
    assert "cpa on unprotected not run" in text
    assert "Traces simulated, not measured" in text
    assert text.endswith("Traces measured")


def test_an_outcome_without_a_t_test_shows_itself_and_draws_none():
    outcome = conclude([], Coverage(), {}, 1e-5, {"traces": 5, "samples": 10})
    assert "Verdict not tested Evidence 5 traces of 10 samples" in Page(outcome).text
    for draw, cause in [
        (lambda: figures.ttest({"one": outcome}, "one"), "one had no t-test"),
        (lambda: figures.growth({"one": outcome}, "ones"), "unknown variant"),
        (lambda: figures.ttest({"one": outcome}), "no results"),
        (lambda: figures.trace(outcome), "open_traces"),
    ]:
        with pytest.raises(InputError, match=cause):
            draw()


def test_a_failed_attack_shows_no_guess():
    guess = Guess("bits", [1, 0] * 8, [0.5] * 16, traces=9)
    failed = Result("cpa", "failed", MARKUP, guess, values=guess.values)
    assert MARKUP in Page(failed).texts
    assert "10101010" not in Page(failed).text
    assert "10101010" in Page(replace(failed, status="unchecked")).text


def test_a_trace_set_shows_itself_without_reading_samples(tmp_path):
    np.savez(tmp_path / "a&b.npz", traces=np.zeros((3, 1200), np.int16), group=[0, 1, 1])
    attributes = {MARKUP: [MARKUP], "scheme": MARKUP, "sample_rate": 5e9, "long": "x" * 10**6}
    traces = replace(open_traces(tmp_path / "a&b.npz"), read=None, attributes=attributes)
    text = Page(traces).text
    assert "a&b.npz origin not stated Traces 3 of 1,200 samples (int16, npz)" in text
    assert "1 fixed, 2 random" in text
    assert "5,000,000,000 " in text
    assert text.count(MARKUP) == 3
    assert len(text) < 2000


def test_a_figure_names_every_origin_of_its_panels():
    outcomes = {str(flag): outcome_of(result_of(), simulated=flag) for flag in (False, True)}
    assert figures.ttest(outcomes, "False").get_supxlabel() == "Traces: measured"
    assert "measured. Others: simulated" in figures.growth(outcomes).get_supxlabel()


def test_a_table_is_html_and_text():
    table = Tabulated(["", "n"], [["a", np.int64(1234)], ["bb", 0.00012], ["c", None]], "end")
    assert repr(table).splitlines() == [
        "          n",
        "a     1,234",
        "bb  0.00012",
        "c" + " " * 10,
        "end",
    ]
    assert Page(Tabulated([MARKUP], [[MARKUP]], MARKUP)).texts == [MARKUP] * 3
    with pytest.raises(InputError, match="2 cells, under 1"):
        Tabulated(["one"], [[1, 2]])


def test_the_status_line_covers_what_it_said_before(capsys):
    line = StatusLine()
    line.note("x" * 40)
    line.advance("rpc", 1000, 1000)
    assert capsys.readouterr().out == f"\r{'x' * 40}\r{'rpc: 1,000 of 1,000 traces':40}"
