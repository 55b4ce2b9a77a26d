import pytest
from yarl import URL

from gearbox_app.diagnostics import probes
from tests.cli.commands import run_cli

real_probe_ocr = probes.probe_ocr


@pytest.fixture(autouse=True)
def _stub_ocr_probe(monkeypatch):
    """The engine takes seconds to start, so only the tests of that check run it."""

    async def report_success():
        return None

    monkeypatch.setattr(probes, "probe_ocr", report_success)


@pytest.fixture
def run_doctor(gearbox):
    async def run_doctor(port=None):
        """Returns the findings that are not ok, as `status: detail | fix` by check."""
        result = await run_cli(
            "doctor", "--json", "--config", gearbox.config_file, "--port", port or gearbox.port
        )
        problems = [check for check in result.json["checks"] if check["status"] != "ok"]
        failed = any(check["status"] == "failed" for check in problems)
        assert (result.status, result.json["ok"]) == (failed, not failed)
        assert all(check["fix"] for check in problems)
        return {check["check"]: "{status}: {detail} | {fix}".format(**check) for check in problems}

    return run_doctor


def connect_dsh(gearbox, port=None):
    return run_cli("connect", "dsh", "--config", gearbox.config_file, "--port", port or gearbox.port)


@pytest.mark.slow
async def test_valid_setup_passes_without_key_or_model_call(gearbox_process, provider, monkeypatch):
    monkeypatch.setattr(probes, "probe_ocr", real_probe_ocr)
    monkeypatch.setenv("ROUTE_KEY", "sk-route-0123456789")
    await gearbox_process.start(upstream={"api_key_env": "ROUTE_KEY"})
    await connect_dsh(gearbox_process)

    result = await run_cli("doctor", "--config", gearbox_process.config_file)
    checks = ["config", "port", "keys", "upstream", "ocr", "dsh"]
    assert [line.split()[:2] for line in result.stdout.splitlines()] == [["ok", check] for check in checks]
    (probe,) = provider.other_requests
    assert result.status == 0
    assert not provider.requests
    assert "sk-route" not in result.stdout
    assert (probe.method, probe.path, set(probe.headers)) == ("HEAD", "/", {"Host"})


@pytest.mark.slow
async def test_broken_ocr_engine_fails(gearbox, run_doctor, monkeypatch, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('no engine')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(probes, "probe_ocr", real_probe_ocr)
    await gearbox.start()
    assert (findings := (await run_doctor())["ocr"]).startswith("failed")
    assert "Reinstall" in findings


async def test_invalid_or_missing_config_fails(gearbox, run_doctor, closed_port):
    assert "failed: there is no" in (await run_doctor(closed_port))["config"]
    gearbox.write_config(gaer={})
    assert "config.yaml:4: routes.default.gaer: unknown key" in (await run_doctor(closed_port))["config"]


async def test_stopped_server_fails_only_if_dsh_is_connected(gearbox, run_doctor, closed_port):
    gearbox.write_config()
    findings = await run_doctor(closed_port)
    assert findings["port"].startswith("warning")
    assert findings["dsh"].startswith("warning")
    assert len(findings) == 2
    await connect_dsh(gearbox, closed_port)
    assert await run_doctor(closed_port) == {
        "port": f"failed: nothing listens at http://127.0.0.1:{closed_port} | Start `gearbox serve`"
    }


async def test_other_program_on_port_fails(gearbox, run_doctor, second_provider):
    gearbox.write_config()
    assert (findings := (await run_doctor(URL(second_provider.url).port))["port"]).startswith("failed")
    assert "is not Gearbox" in findings


async def test_missing_token_fails(gearbox, run_doctor):
    gearbox.token = "SECRET"
    await gearbox.start(upstream={"api_key_env": "UNSET_KEY"})
    findings = await run_doctor()
    assert "needs its token" in findings["port"]
    assert "this shell" in findings["keys"]
    assert "ocr" not in findings


async def test_key_is_checked_in_server_environment(gearbox_process, run_doctor, monkeypatch):
    await gearbox_process.start(upstream={"api_key_env": "LATE_KEY"})
    monkeypatch.setenv("LATE_KEY", "sk-set-too-late")
    assert (
        "$LATE_KEY, which is not set in the server's environment"
        in (await run_doctor(gearbox_process.port))["keys"]
    )


async def test_unreachable_upstream_is_reported_with_route(gearbox, run_doctor, closed_port):
    await gearbox.start({"local": {"upstream": {"url": f"http://127.0.0.1:{closed_port}/v1"}}})
    findings = (await run_doctor())["upstream"]
    assert findings.startswith("failed")
    assert f"127.0.0.1:{closed_port}" in findings
    assert "route 'local'" in findings


async def test_unconnected_dsh_or_missing_route_fails(gearbox, run_doctor, second_provider, tmp_path):
    patch = tmp_path / "dsh-home/profiles/web/cordis.patch.yml"
    patch.parent.mkdir(parents=True)
    patch.write_text(f"- id: llm-deepseek\n  config:\n    baseURL: {second_provider.url}\n")
    await gearbox.start()
    assert f"this Gearbox | Run `gearbox connect dsh --port {gearbox.port}`" in (await run_doctor())["dsh"]
    await connect_dsh(gearbox)
    assert "has no route 'dsh'" in (await run_doctor())["dsh"]
    await gearbox.services.config.reload()
    assert await run_doctor() == {}

    patch.write_text("- id: [")
    assert "cannot be read" in (await run_doctor())["dsh"]


async def test_route_name_conflict_fails(gearbox, run_doctor, second_provider, tmp_path):
    patch = tmp_path / "dsh-home/profiles/web/cordis.patch.yml"
    patch.parent.mkdir(parents=True)
    patch.write_text(f"- id: llm-deepseek\n  config:\n    baseURL: {second_provider.url}\n")
    await run_cli("connect", "dsh", "--config", tmp_path / "first/config.yaml")
    await gearbox.start({"dsh": {}})
    patch.write_text(patch.read_text().replace(":4327/", f":{gearbox.port}/"))
    assert (findings := (await run_doctor())["dsh"]).startswith("failed")
    assert "has another upstream" in findings
    await connect_dsh(gearbox)
    await gearbox.services.config.reload()
    assert await run_doctor() == {}


async def test_unset_dsh_home_is_reported_with_export_command(gearbox, run_doctor, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.delenv("DSH_HOME")
    await gearbox.start()
    hint = (await connect_dsh(gearbox)).stdout.splitlines()[-1]
    assert "DSH_HOME" in hint
    assert str(tmp_path / ".dsh") in hint
    finding = (await run_doctor())["dsh"]
    assert finding.startswith("warning")
    assert finding.endswith(hint)
