import pytest
from yarl import URL

from tests.cli.commands import run_cli, run_process


@pytest.mark.parametrize("command", ["check", "serve"])
async def test_config_error_names_file_line_key_and_suggestion(tmp_path, provider, command):
    config = tmp_path / "config.yaml"
    config.write_text(
        f"listen: {{port: 0}}\nroutes:\n  default:\n    upstream: {{url: '{provider.url}'}}\n    gaer: {{}}\n"
    )
    result = await run_process(command, "--config", config)
    assert result.error_line == f"{config}:5: routes.default.gaer: unknown key; did you mean 'gear'?\n"


@pytest.mark.parametrize("command", ["check", "serve"])
async def test_missing_explicit_config_is_rejected(tmp_path, command):
    assert "no such config file" in (await run_cli(command, "--config", tmp_path / "cnofig.yaml")).error_line


async def test_check_lists_routes(gearbox, provider, second_provider):
    gearbox.write_config({"second": {"upstream": {"url": second_provider.url}}})
    result = await run_cli("check", "--config", gearbox.config_file)
    assert result.status == 0
    assert f"default -> {provider.url}" in result.stdout
    assert f"second -> {second_provider.url}" in result.stdout


async def test_port_in_use_gives_one_line_error(gearbox, provider):
    gearbox.write_config()
    port = URL(provider.url).port
    result = await run_process("serve", "--config", gearbox.config_file, "--port", port)
    assert f"Port {port} on 127.0.0.1 is already in use" in result.error_line


@pytest.mark.slow
async def test_second_server_on_same_data_directory_is_rejected(gearbox_process):
    await gearbox_process.start()
    result = await run_process("serve", "--config", gearbox_process.config_file, "--port", 0)
    assert f"Another Gearbox is already using {gearbox_process.data_dir}" in result.error_line
    await gearbox_process.create_client("chat").send_message("Hello")
    assert [session["id"] for session in (await run_cli("sessions", "--json")).json] == ["s1"]
