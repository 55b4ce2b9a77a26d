"""Checks that no sequence of results, retries, forks and restarts runs a step whose guard does not match.

The oracle has the true exit code of each result, and does not parse the markers in its text.
"""

import asyncio
import copy
from collections import Counter
from itertools import count

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.policies.plans.builders import (
    get_commands,
    make_bash_call,
    make_client,
    make_plan_reply,
    make_step,
    make_tool_reply,
)
from tests.support.gearbox import Gearbox
from tests.support.provider import PATHS, FakeProvider

# Each entry is a result's text and its exit code. The code is None unless the command finished and its output
# is complete.
RESULTS = [
    *[("yes\n", 0)] * 6,
    ("no\n", 0),
    ("yes\n[stderr]\nwarning\n", 0),
    ("yes\n[exit code: 1]", 1),
    ("no\n[exit code: 2]", 2),
    ("yes\n[exit code: 1]\n[exit code: 2]", None),
    ("yes\n[sandbox: file access denied under read-only mode]\n[exit code: 1]", None),
    ("yes\n[still running after 9ms; moved to background job bash-1]\nThe command keeps running.", None),
    ("yes\n[exit code: 1]\n\n(Omitted 9 bytes. Full formatted result stored at: /p. Read it.)", None),
    ("Error: yes, it was refused", None),
]
GUARDS = [{}, {}, {}, {"contains": "yes"}, {"contains": "no"}, {"exit_code": 1}, {"exit_code": 2}]
# Each step is the distance to its parent, and its guard.
PLANS = st.lists(
    st.tuples(st.sampled_from([1, 1, 1, 2, 3]), st.sampled_from(GUARDS)), min_size=2, max_size=11
)


class PlanStateMachine(RuleBasedStateMachine):
    def __init__(self, directory, event_counts):
        super().__init__()
        self.runner, self.directory, self.event_counts, self.step_numbers = (
            asyncio.Runner(),
            directory,
            event_counts,
            count(),
        )
        self.run = self.runner.run
        self.provider, self.gearbox = self.run(FakeProvider().start()), None
        self.plan, self.pending_step_id, self.depth = [], None, 0
        """`pending_step_id` is the step whose result is expected next, or None outside a plan."""
        self.checkpoints, self.requests = [], []

    @initialize(protocol=st.sampled_from(list(PATHS)), session=st.sampled_from(["s1", None]), plan=PLANS)
    def start_conversation(self, protocol, session, plan):
        async def start_gearbox():
            return await Gearbox(self.directory, self.provider).start(plans={"mode": "on"})

        self.gearbox = self.run(start_gearbox())
        self.agent = make_client(self.gearbox, protocol, session=session)
        self.agent.add_message("Build it")
        self._send_and_verify(None, plan)
        if session is None:
            # Without a session ID, a repeated first request starts a new conversation, so it is not a retry.
            self.requests.clear()

    @rule(
        results=st.lists(st.sampled_from(RESULTS), min_size=1, max_size=4),
        interrupted=st.sampled_from([False] * 7 + [True]),
        plan=st.none() | PLANS,
    )
    def send_results(self, results, interrupted, plan):
        for text, exit_code in results:
            self.agent.add_tool_results(text)
            if interrupted:
                self.agent.add_message("Wait")
            matching_ids = [
                step_spec["id"]
                for step_spec in self.plan
                if step_spec["after"] == self.pending_step_id
                and exit_code == step_spec.get("when", {}).get("exit_code", 0)
                and step_spec.get("when", {}).get("contains", "") in text.split("\n")[0]
            ]
            self._send_and_verify(
                matching_ids[0] if len(matching_ids) == 1 and self.depth < 8 and not interrupted else None,
                plan,
            )

    @precondition(lambda self: self.requests)
    @rule(data=st.data())
    def retry_request(self, data):
        history, planned_calls = data.draw(st.sampled_from(self.requests))
        second_agent = copy.copy(self.agent)
        second_agent.history, self.provider.default = history, make_tool_reply(make_bash_call("the model's"))
        reply = self.run(second_agent.send(keep=False))
        assert reply.calls == planned_calls if planned_calls else get_commands(reply) == ["the model's"]
        self.event_counts["retried"] += bool(planned_calls)

    @rule(data=st.data())
    def fork_conversation(self, data):
        history, self.agent.last_reply, self.plan, self.pending_step_id, self.depth = data.draw(
            st.sampled_from(self.checkpoints)
        )
        self.agent.history = list(history)

    @rule()
    def restart_gearbox(self):
        self.run(self.gearbox.restart())

    def _send_and_verify(self, expected_step_id, plan):
        """Sends the history, and asserts that the reply runs `expected_step_id`.

        If the request reaches the model, the model replies with a root call, and with `plan` if that is not
        None.
        """
        step_ids = ["root", *(f"s{next(self.step_numbers)}" for _ in plan or ())]
        steps = [
            make_step(step_ids[index], step_ids[max(index - parent_distance, 0)], **when)
            for index, (parent_distance, when) in enumerate(plan or (), 1)
        ]
        self.provider.default = make_plan_reply(*steps) if steps else make_tool_reply(make_bash_call("root"))
        history, request_count = list(self.agent.history), len(self.provider.requests)
        reply = self.run(self.agent.send())
        assert get_commands(reply) == [expected_step_id or "root"]
        assert len(self.provider.requests) == request_count + (not expected_step_id)
        self.event_counts["executed" if expected_step_id else "returned"] += 1
        if expected_step_id:
            self.pending_step_id, self.depth = expected_step_id, self.depth + 1
        else:
            self.plan, self.pending_step_id, self.depth = steps, "root", 0
        self.requests.append((history, reply.calls if expected_step_id else None))
        self.checkpoints.append(
            (list(self.agent.history), reply, self.plan, self.pending_step_id, self.depth)
        )

    def teardown(self):
        if self.gearbox:
            self.run(self.gearbox.close())
        self.run(self.provider.stop())
        self.runner.close()


def test_step_runs_only_when_exactly_one_guard_matches(tmp_path_factory):
    event_counts = Counter()
    machine_settings = settings(
        derandomize=True,
        deadline=None,
        max_examples=80,
        stateful_step_count=20,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(
        lambda: PlanStateMachine(tmp_path_factory.mktemp("run"), event_counts), settings=machine_settings
    )
    assert min(event_counts["executed"], event_counts["returned"], event_counts["retried"]) >= 5, event_counts
