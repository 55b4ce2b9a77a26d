import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.storage.migrations import MIGRATIONS, apply_migrations
from proxy.storage.store import FILE_NAME
from proxy.utils.secret_masking import mask_secrets

RANDOM = "q7Zr2LxV9mKd4TbW8nYc3HsJ6pFg1AeU"
COMMIT_HASH = "9fceb02d0ae598e95dc970b74767f19372d61af8"


@pytest.mark.parametrize(
    ("prefix", "secret"),
    [
        *(("", start + RANDOM) for start in ("", "sk-ant-api03-", "ghp_", "AIza", "xoxb-12-", "sk_live_")),
        ("", "sk-" + "a" * 32),
        ("", "AKIAIOSFODNN7EXAMPLE"),
        ("", "0123456789abcdef0123456789abcdef.AbCdEfGh12345678"),
        ("", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
        ("", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln"),
        ("密钥是", "sk-1234abcd5678"),
        ("ARK_API_KEY=", "3f2b8c1e-9d4a-4b7e-8c2f-1a6d5e9b0c3d"),
        ("", COMMIT_HASH),
        ("commit with token ", COMMIT_HASH),
        ("and never commit ", COMMIT_HASH[:32]),
        ("password: ", "hunter22"),
        ("Authorization: Bearer ", "opaque-value-1"),
    ],
)
def test_secret_is_masked(prefix, secret):
    assert mask_secrets(f"Use {prefix}{secret} here") == f"Use {prefix}*** here"


@pytest.mark.parametrize(
    "template",
    [
        "curl -u admin:{} https://example.com",
        "curl -sSu 'admin:{}' https://example.com",
        "curl --user=admin:{} https://example.com",
        "Why does `mysql -u root -p{}` fail?",
        "mysqldump -h db -p{} shop",
        "psql --password {} shop",
        "sshpass -p {} ssh -p 22 host",
        "docker login -u me -p {}",
        "redis-cli -h cache -a {} ping",
        "smbclient -U me%{} //host/share",
    ],
)
@pytest.mark.parametrize("password", ["pw", "S3cret!pass"])
def test_password_argument_is_masked(template, password):
    assert mask_secrets(template.format(password)) == template.format("***")


def test_url_password_is_masked():
    assert mask_secrets("Open postgres://app:p@ss@db/main") == "Open postgres://app:***@db/main"


@pytest.mark.parametrize(
    "text",
    [
        "Fix KeyError: 'invoice_total' in src/billing/invoice_totals_2024.py",
        "Rename Base64EncodedStringConverter and AbstractSingletonProxyFactoryBean",
        "Use sk-learn for the task-scheduler-service, the token is expired",
        "Call hf_hub_download from http://localhost:8080",
        "Revert a1b2c3d and add key rotation",
        "docker run -u 1000:1000 -p8080:80 app; mkdir -p out; ssh -p22 host",
        "mysql -u root -p shop, then git push -u origin main",
        f"Revert {COMMIT_HASH}.",
        f"Compare commits `{COMMIT_HASH}` and `{COMMIT_HASH[::-1]}`",
        f"git reset --hard {COMMIT_HASH}",
        f"git diff {COMMIT_HASH[:16]}..{COMMIT_HASH}",
        f"See https://github.com/Owner/Name/commit/{COMMIT_HASH}",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert mask_secrets(text) == text


@settings(derandomize=True)
@given(st.sampled_from(["sk-", "ghp_", "AIza", "api_key="]), st.integers(1, len(RANDOM)))
def test_truncated_key_is_masked(prefix, length):
    assert mask_secrets(f"Use {prefix}{RANDOM[:length]}", is_truncated=True).endswith("***")


@pytest.mark.parametrize("key", [f"sk-{RANDOM}", "correct-horse-battery", "the-key-of-the-route"])
@pytest.mark.parametrize("padding", ["Use ", "Word " * 14])
async def test_key_is_masked_in_title(gearbox, protocol, monkeypatch, key, padding):
    monkeypatch.setenv("ROUTE_KEY", "the-key-of-the-route")
    await gearbox.start(upstream={"api_key_env": "ROUTE_KEY"})
    header = "x-api-key" if protocol == "messages" else "authorization"
    await gearbox.create_client(protocol, headers={header: "correct-horse-battery"}).send_message(
        padding + key
    )
    assert (await gearbox.get("sessions/s1"))["title"] == f"{padding}***"


@pytest.mark.parametrize("padding", ["Use ", "Word " * 14])
async def test_format_1_title_is_masked(gearbox, padding):
    gearbox.data_dir.mkdir()
    statistics = json.dumps({"title": f"{padding}sk-{RANDOM}"[:80]}).encode()
    with closing(sqlite3.connect(gearbox.data_dir / FILE_NAME)) as database, database:
        database.execute("PRAGMA secure_delete = OFF")
        apply_migrations(database, MIGRATIONS[:1])
        rows = [("s1", statistics), *((f"deleted-{index}", statistics) for index in range(200))]
        database.executemany("INSERT INTO sessions VALUES (?, unixepoch(), ?)", rows)
        database.execute("DELETE FROM sessions WHERE id != 's1'")
    await gearbox.start()
    assert (await gearbox.get("sessions/s1"))["title"] == f"{padding}***"
    assert not any(RANDOM[:7].encode() in path.read_bytes() for path in gearbox.data_dir.glob("gearbox.db*"))


@pytest.mark.parametrize(
    ("prompts", "expected"),
    [
        (["/gear fast", "Fix it"], "Fix it"),
        (["/gear fast\nFix it"], "Fix it"),
        (["/review a.py"], "/review a.py"),
    ],
)
async def test_title_prefers_task_to_command(gearbox, prompts, expected):
    client = (await gearbox.start()).create_client("chat")
    for prompt in prompts:
        await client.send_message(prompt)
    assert (await gearbox.get("sessions/s1"))["title"] == expected
