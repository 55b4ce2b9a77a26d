import pytest
from rich.console import Console

from gearbox_app.trials import page, table
from gearbox_app.trials.arms import Arm
from gearbox_app.trials.bench import Bench
from gearbox_app.trials.episode import Spend
from gearbox_app.trials.task import Task
from tests.trials.samples import make_arm_episodes

pytestmark = pytest.mark.sandbox

MARKUP_NAME = "<b>[/red]$x"


@pytest.fixture
def bench(make_trial_config):
    tasks = [Task(str(index), "prompt", "pass") for index in range(30)]
    bench = Bench(
        make_trial_config(), dict.fromkeys(["off", "max", MARKUP_NAME], Arm()), tasks, repeats=1, cap=5
    )
    bench.episodes = (
        make_arm_episodes("off")
        + make_arm_episodes("max", cost=0.7)
        + make_arm_episodes(MARKUP_NAME, spend=Spend(cost=None, max_cost=1))
    )
    return bench


def render_text(report):
    console = Console(width=120)
    with console.capture() as capture:
        console.print(table.render_report(report))
    return capture.get()


@pytest.mark.parametrize("render", [render_text, page.render_page])
def test_report_shows_verdict_interval_and_unknown_values(bench, render):
    text = render(bench.build_report())
    for expected in (
        "better",
        "30 of 30",
        "$0.7000",
        "-30.0% (-30.0% to -30.0%)",
        "unknown",
        "97.5% intervals",
    ):
        assert expected in text


def test_arm_names_are_not_parsed_as_markup(bench):
    assert MARKUP_NAME in render_text(bench.build_report())
    assert "<b>" not in page.render_page(bench.build_report())


def test_page_has_charts_and_no_external_resources(bench):
    html = page.render_page(bench.build_report())
    assert html.count("<svg") == 12
    assert not any(fragment in html for fragment in ("<script", "src=", "href=", "url("))


def test_unfinished_bench_is_inconclusive(bench):
    assert bench.build_report().verdict["max"] == "better"
    bench.episodes.pop()
    assert bench.build_report("Interrupted.").verdict["max"] == "inconclusive"


def test_report_renders_without_episodes(bench):
    bench.episodes = []
    assert "0 of 0" in render_text(bench.build_report())
    assert "0 of 0" in page.render_page(bench.build_report())


def test_state_path_depends_on_experiment_but_not_cap(make_trial_config):
    def get_state_path(prompt="a", cap=5, **options):
        return Bench(
            make_trial_config(**options), {"a": Arm(), "b": Arm()}, [Task("t", prompt, "pass")], 1, cap
        ).state_path

    assert get_state_path() == get_state_path(cap=9)
    assert (
        len(
            {
                get_state_path(),
                get_state_path("b"),
                get_state_path(timeout_seconds=9),
                get_state_path(gear={"default": "max"}),
            }
        )
        == 4
    )
