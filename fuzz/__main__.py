"""`python -m fuzz TARGET [libFuzzer options]`, such as `python -m fuzz requests -max_total_time=60`."""

import sys

import atheris
import structlog

with atheris.instrument_imports(include=["gearbox_app", "policies", "proxy"]):
    import policies  # noqa: F401 (imported here so that Atheris instruments the stages)
    from fuzz.fuzz_input import FuzzInput
    from fuzz.targets import TARGETS

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"The first argument must be one of these targets: {', '.join(TARGETS)}")
target = TARGETS[sys.argv.pop(1)]
structlog.configure(logger_factory=structlog.ReturnLoggerFactory(), processors=[lambda *_: ""])
# Each byte makes one choice, so short inputs cover little code.
atheris.Setup(
    [sys.argv[0], "-len_control=0", "-max_len=512", *sys.argv[1:]], lambda data: target(FuzzInput(data))
)
atheris.Fuzz()
