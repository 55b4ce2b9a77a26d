"""Maps the target names of the command line to the fuzz functions."""

from fuzz import parsers, pipeline

TARGETS = {
    "events": parsers.fuzz_events,
    "bodies": parsers.fuzz_bodies,
    "results": parsers.fuzz_results,
    "provider_errors": parsers.fuzz_provider_errors,
    "requests": pipeline.fuzz_requests,
    "replies": pipeline.fuzz_replies,
    "rounds": pipeline.fuzz_rounds,
    "commands": pipeline.fuzz_commands,
}
