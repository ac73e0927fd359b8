import pytest

from equipoise.errors import Refused, TooLarge
from equipoise.intake.draws import read_draws, require_enough_draws
from tests.intake.files import DESIGN, design_with, workbook


@pytest.mark.parametrize(
    "content",
    [
        b'# model = "x\nlp__,b.Response,A.response\n-9,1,1\n# Adaptation terminated\nnan,0.25,0.5\n-7,1e-1,0.125\n#\n',
        b"A.response;B.response\n0,5;0,25\n0,125;0,1\n",
        workbook(draws=[["chain", "A.response", "B.response"], [1, 0.5, 0.25], [1, 0.125, 0.1]]),
    ],
    ids=["stan", "european", "xlsx"],
)
def test_draws_stay_paired_under_the_designs_own_names(content):
    table = read_draws(content, DESIGN)
    assert table.columns == ["A.response", "B.response"]
    assert table.values.tolist() == [[0.5, 0.25], [0.125, 0.1]]


def test_names_that_r_has_made_syntactic_are_matched():
    table = read_draws(b"low.dose.response,B.response\n0.1,0.2\n0.3,0.2\n", design_with(arms=["low-dose", "B"]))
    assert table.columns == ["low-dose.response", "B.response"]


def test_every_bad_cell_is_refused_with_its_line():
    with pytest.raises(Refused) as refusal:
        read_draws(b"A.response,B.response\n0.1,NaN\n0.1,0.2\n,0.2\n0.1,inf\n0.1,0.2,0.3\n", DESIGN)
    assert [problem[:6] for problem in refusal.value.problems] == ["line 2", "line 4", "line 5", "line 6"]


@pytest.mark.parametrize("content", [b"A.response,B.response\n", b"theta[1],theta[2]\n0.1,0.2\n"])
def test_a_file_with_no_draws_is_refused(content):
    with pytest.raises(Refused):
        read_draws(content, DESIGN)


def test_the_limit_is_100_000_draws():
    content = b"A.response,B.response\n" + b"0.1,0.2\n0.3,0.2\n" * 50_000
    assert read_draws(content, DESIGN).values.shape == (100_000, 2)
    with pytest.raises(TooLarge):
        read_draws(content + b"0.1,0.2\n", DESIGN)


WIN = design_with(
    allocation=DESIGN.document()["allocation"] | {"binding": True},
    stopping=[{"when": "best", "above": 0.975, "then": "win"}],
)


def sample(count, start=0):
    return b"".join(b"-1,%.4f,0.5\n" % (number / 10_000) for number in range(start, start + count))


@pytest.mark.parametrize(
    ("content", "design", "cause"),
    [
        (b"A.response,B.response\n" + b"0.41,0.42\n" * 4000, DESIGN, "only one distinct row"),
        (b"# method = optimize\nlp__,A.response,B.response\n" + sample(500), DESIGN, "optimizer"),
        (b'"",A.response,B.response\n"mean",0.4,0.5\n"2.5%",0.3,0.4\n', DESIGN, "table of summaries"),
        (b"lp__,A.response,B.response\n" + sample(199) * 5, WIN, "199 distinct rows.*0.975 needs at least 200"),
        (b"# save_warmup = true\nlp__,A.response,B.response\n" + sample(500), DESIGN, "save_warmup"),
    ],
)
def test_what_is_not_a_large_enough_posterior_sample_is_refused(content, design, cause):
    with pytest.raises(Refused, match=cause):
        require_enough_draws(design, read_draws(content, design))


def table_of(rows, extra=""):
    lines = [f"A.response,B.response{extra and ',' + extra}", *(f"{a},{b}{extra and ',1'}" for a, b in rows)]
    return read_draws("\n".join(lines).encode(), DESIGN)


@pytest.mark.parametrize(
    "rows",
    [
        [(0.41, 0.42), (0.05, 0.06)],
        [(0.41, 0.42), (0.31, 0.30), (0.52, 0.55)],
        [(0.41, 0.42), (0.409, 0.421), (0.05, 0.06), (0.33, 0.32), (0.49, 0.52)],
        [(0.05, 0.6), (0.03, 0.07), (0.01, 0.46), (0.045, 0.6), (0.13, 0.73)],
    ],
    ids=["mean and sd", "interval", "with a median", "sd above one arm's lower limit"],
)
def test_summaries_with_no_labels_are_refused_by_a_design_with_no_bounds(rows):
    with pytest.raises(Refused, match="rise and fall together"):
        require_enough_draws(DESIGN, table_of(rows))
    require_enough_draws(DESIGN, table_of(rows, "chain"))


def test_a_few_joint_draws_are_enough_for_a_design_with_no_bounds():
    table = table_of([(0.70, 0.66), (0.75, 0.68), (0.72, 0.65), (0.69, 0.70)])
    require_enough_draws(DESIGN, table)
    assert len(table.values) == 4


def test_weighted_draws_are_refused():
    with pytest.raises(Refused, match="resample"):
        table_of([(0.1, 0.2), (0.2, 0.1)], ".log_weight")


def test_each_chains_warm_up_is_left_out():
    top = b"#  save_warmup = 1\nlp__,A.response,B.response\n" + sample(50, 9000) + b"# Adaptation terminated\n"
    table = read_draws(top + sample(100) + top + sample(100, 100), WIN)
    require_enough_draws(WIN, table)
    assert table.values[:, 0].tolist() == [number / 10_000 for number in range(200)]


def test_the_mean_that_leads_variational_output_is_left_out():
    content = b"lp__,log_p__,log_g__,A.response\n# eta = 1\n0,0,0,0.5\n0,-3,-1,0.25\n0,-2,-1,0.75\n"
    assert read_draws(content, DESIGN).values.tolist() == [[0.25], [0.75]]
