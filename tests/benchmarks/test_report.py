import pytest

from benchmarks.tables.render import escape_markdown
from benchmarks.tables.report import Claim, evaluate_claim


def make_row(*values, metric="fpr95", real_data=True, **fields):
    seeds = {
        str(seed): {metric: value} if value else {"problem": "failed"}
        for seed, value in enumerate(values)
    }
    return {"label": "a method", "real_data": real_data, "seeds": seeds, **fields}


@pytest.mark.parametrize(
    ("baselines", "verdict"),
    [
        ([make_row(44, 47, 48)], "reproduced"),
        ([make_row(44, 47, 48), make_row(39, 42, 43)], "not reproduced"),
        ([make_row(49, 40, 46)], "not reproduced"),
        ([make_row(44), make_row(49, 40, 46), None], "not reproduced"),
        ([make_row(44, 47, 48), make_row(30)], "not tested"),
        ([make_row(44, 47)], "not tested"),
        ([make_row(44, None, 48)], "not tested"),
        ([make_row(44, 47, 48, real_data=False)], "not tested"),
        ([make_row(44, 47, 48, fingerprint="another machine")], "not tested"),
        ([make_row(44, 47, 48), None], "not tested"),
    ],
)
def test_verdicts(baselines, verdict):
    assert evaluate_claim(Claim("", "", "fpr95", ""), make_row(40, 42, 44), baselines)[0] == verdict


def test_t_bound_within_the_margin_reproduces_the_claim():
    """Differences of -0.1, -0.2 and -0.3: the bound is -0.2 - 2.92 * 0.1 / sqrt(3)."""
    method, baseline = make_row(50, 50, 50, metric="map"), make_row(50.1, 50.2, 50.3, metric="map")
    verdict, evidence = evaluate_claim(Claim("", "", "map", "", margin=0.5), method, [baseline])
    assert (verdict, evidence[-21:]) == ("reproduced", "-0.20, at least -0.37")


def test_equal_differences_have_an_exact_bound():
    verdict, evidence = evaluate_claim(
        Claim("", "", "fpr95", ""), make_row(40, 41, 42), [make_row(40, 41, 42)]
    )
    assert (verdict, float(evidence.split()[-1])) == ("not reproduced", 0)


def test_one_seed_gives_the_smallest_difference_and_no_verdict():
    verdict, evidence = evaluate_claim(
        Claim("", "", "fpr95", ""), make_row(40), [make_row(45), make_row(38)]
    )
    assert verdict == "not tested"
    assert "-2.00, on 1 of the 3 seeds" in evidence


def test_markdown_in_a_name_is_escaped():
    assert (
        escape_markdown("a|b <seed> *c* [d](e) my_noise") == r"a\|b \<seed\> \*c\* [d\](e) my_noise"
    )
