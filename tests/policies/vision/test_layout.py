from hypothesis import given, settings
from hypothesis import strategies as st

from policies.vision.layout import TextBox, arrange_boxes


def make_box(row, column, text, *, cell_count=None, offset=0):
    left, top = 40 + 10 * column + offset, 24 * row + offset
    return TextBox(text, left, top, left + 10 * (cell_count or len(text)), top + 20)


def test_empty_input_gives_empty_text():
    assert arrange_boxes([]) == ""


def test_columns_align_under_wide_characters():
    boxes = [
        make_box(0, 0, "名称", cell_count=4),
        make_box(0, 8, "size"),
        make_box(1, 0, "a.txt"),
        make_box(1, 8, "12"),
    ]
    assert arrange_boxes(boxes) == "名称    size\na.txt   12"


def test_vertical_gap_becomes_one_blank_line():
    assert arrange_boxes([make_box(0, 0, "a"), make_box(1, 0, "b"), make_box(30, 0, "c")]) == "a\nb\n\nc"


def test_adjacent_boxes_remain_separate_words():
    assert arrange_boxes([make_box(0, 0, "exit"), make_box(0, 4, "code")]) == "exit code"


def test_tall_box_does_not_merge_adjacent_lines():
    boxes = [TextBox("LOGO", 0, -20, 40, 30), make_box(0, 2, "first"), make_box(1, 2, "second")]
    assert [line.split() for line in arrange_boxes(boxes).splitlines() if line] == [
        ["LOGO", "first"],
        ["second"],
    ]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 6), st.text("abc(:", min_size=1), st.integers(-2, 2)), max_size=20),
    st.randoms(),
)
def test_indentation_is_independent_of_jitter_and_box_order(lines, random):
    lines = [(0, "start", 0), *lines]
    boxes = [make_box(row, 2 * depth, text, offset=offset) for row, (depth, text, offset) in enumerate(lines)]
    random.shuffle(boxes)
    rendered_lines = [line for line in arrange_boxes(boxes).splitlines() if line]
    assert rendered_lines == ["  " * depth + text for depth, text, _ in lines]
