from gearbox_app.trials.episode import Spend, build_schedule


def test_schedule_alternates_order_of_consecutive_arms():
    order = " ".join(f"{slot.task}{slot.arm}" for slot in build_schedule(["1", "2"], ["a", "b"], repeats=2))
    assert order == "1a 1b 2b 2a 1b 1a 2a 2b"


def test_unknown_usage_is_not_summed_as_zero():
    known_spend = Spend(model_calls=1, output_tokens=5, cost=1, min_cost=1, max_cost=1)
    total = known_spend + Spend(model_calls=1, output_tokens=None, cost=None, max_cost=3)
    assert (total.model_calls, total.tokens, total.cost, total.min_cost, total.max_cost) == (
        2,
        None,
        None,
        1,
        4,
    )
