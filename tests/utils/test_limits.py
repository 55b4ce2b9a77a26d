import json
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.utils import limits

TEXTS = st.text('\\",[{a', max_size=12)
VALUES = st.recursive(TEXTS | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner))


def count_values(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count_values, inner))


@settings(derandomize=True, deadline=None)
@given(st.lists(VALUES, min_size=2), st.integers(1, 20))
def test_value_count_is_within_a_factor_of_two(value, slice_bytes):
    def exceeds_limit(limit):
        with patch.multiple(limits, MAX_VALUES=limit, _SLICE_BYTES=slice_bytes):
            return limits.has_too_many_values(json.dumps(value).encode())

    assert not exceeds_limit(count_values(value))
    assert exceeds_limit(count_values(value) // 2 - 1)
