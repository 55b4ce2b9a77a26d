import pytest

from tests.support.gearbox import Gearbox, GearboxProcess
from tests.support.provider import PATHS, FakeProvider


@pytest.fixture(autouse=True)
def _isolate_user_directories(tmp_path, monkeypatch):
    """Keeps every test away from the user's config, data directory, clients' homes and keys."""
    monkeypatch.setenv("GEARBOX_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user-config"))
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "dsh-home"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "PI_CODING_AGENT_DIR", "QWEN_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    for name in ("GEARBOX_CONFIG", "GEARBOX_TOKEN", "DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def real_peak_hours():
    """Requesting this fixture disables `_force_peak_prices`."""


@pytest.fixture(autouse=True)
def _force_peak_prices(request, monkeypatch):
    """Keeps expected costs independent of the time at which the tests run."""
    if "real_peak_hours" not in request.fixturenames:
        monkeypatch.setattr("proxy.records.cost.is_off_peak", lambda off_peak, time: False)


@pytest.fixture(params=PATHS)
def protocol(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def streamed(request):
    return request.param


async def _run_provider():
    provider = await FakeProvider().start()
    yield provider
    await provider.stop()


provider = pytest.fixture(_run_provider, name="provider")
second_provider = pytest.fixture(_run_provider, name="second_provider")


@pytest.fixture
async def gearbox(tmp_path, provider):
    """An in-process Gearbox. The test starts it with `await gearbox.start(**options)`."""
    gearbox = Gearbox(tmp_path, provider)
    yield gearbox
    await gearbox.close()


@pytest.fixture
async def gearbox_process(tmp_path, provider):
    """Like `gearbox`, but runs `gearbox serve` as a subprocess."""
    gearbox = GearboxProcess(tmp_path, provider)
    yield gearbox
    await gearbox.close()
