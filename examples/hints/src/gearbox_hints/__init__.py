from proxy.config.options import Options
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.reply import Reply
from proxy.pipeline.stage import Forward, Stage


class Rule(Options):
    when: str
    """Text to look for in a tool's result."""
    say: str
    """What to tell the model then."""


class Hints(Stage):
    """Tells the model the remedy when a tool reports a known problem."""

    key = "hints"
    rules: list[Rule] = []
    """Each is said once in a conversation."""

    async def __call__(self, exchange: Exchange, forward: Forward) -> Reply:
        view = exchange.view
        results = [result.text or "" for step in view.steps(view.newest_step) for result in step.results]
        for rule in self.rules:
            if any(rule.when in result for result in results):
                exchange.note(f"hint:{rule.when}", rule.say)
                exchange.applied[self.key] = "matched"
        return await forward()


STAGES = [Hints]
