"""Tests that the upstream bytes of new conversations equal the sample.

After an intended change, run `python -m tests.compatibility.capture` and review the sample's diff.
"""

import json

from tests.compatibility import sample_files
from tests.compatibility.capture import capture_new_conversations, start_gearbox


async def test_new_conversations_send_expected_upstream_bytes(gearbox, provider):
    sample_files.install_improve_file(gearbox)
    await start_gearbox(gearbox)
    expected = json.loads(sample_files.read_sample(sample_files.NEW_CONVERSATIONS_FILE, provider.url))
    assert await capture_new_conversations(gearbox) == expected
