import pytest


@pytest.mark.parametrize(
    ("protocol", "prompts", "expected_misses"),
    [
        ("chat", "AAA", []),
        ("responses", "AAA", []),
        ("chat", "AAB", ["system"]),
        ("messages", "AA", ["system"]),
    ],
)
async def test_removed_billing_header_is_not_a_cache_miss(gearbox, protocol, prompts, expected_misses):
    await gearbox.start(upstream={"provider": None, "protocols": [protocol]})
    client = gearbox.create_client("messages")
    for index, prompt in enumerate(prompts):
        texts = f"x-anthropic-billing-header: cc_version=2.1; cch=a{index};", prompt
        client.system = [{"type": "text", "text": text} for text in texts]
        await client.send_message(f"Step {index}")
    misses = [record["cache_miss"] for record in await gearbox.get_records()]
    assert [miss["where"] for miss in misses if miss] == expected_misses
