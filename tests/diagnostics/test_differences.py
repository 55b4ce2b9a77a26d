from hypothesis import given, settings
from hypothesis import strategies as st

from gearbox_app.diagnostics.differences import Difference, find_differences

json_values = st.recursive(
    st.none() | st.integers(0, 3) | st.text("ab", max_size=2),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["a", "b", "type"]), inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(json_values, json_values)
def test_differences_exist_only_for_unequal_values(before, after):
    assert bool(list(find_differences(before, after))) == (before != after)
    assert not list(find_differences(before, before))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(), unique=True, min_size=1), st.data())
def test_inserted_message_is_one_difference(numbers, data):
    after = [{"content": number} for number in numbers]
    index = data.draw(st.integers(0, len(after) - 1))
    actual = find_differences({"messages": after[:index] + after[index + 1 :]}, {"messages": after})
    assert list(actual) == [Difference(f"messages[{index}]", "added", after=after[index])]
