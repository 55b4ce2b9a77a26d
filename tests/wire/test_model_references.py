import json

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.wire.model_references import RawRequest, find_models, map_models

SEEDED = settings(derandomize=True, max_examples=60, deadline=None, database=None)
MODELS = st.text(min_size=1, max_size=12)
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["model", "a"]), inner),
    max_leaves=6,
)


@SEEDED
@given(MODELS, MODELS, VALUES)
def test_json_replacement_changes_only_the_model(model, replacement, value):
    fields = {"input": value, "model": model, "extra": value}
    request = RawRequest("/embeddings", "", "application/json", json.dumps(fields, indent=1).encode())
    assert find_models(request) == [model]
    assert map_models(request, str) == request
    mapped = json.loads(map_models(request, lambda _: replacement).body)
    assert list(mapped.items()) == list((fields | {"model": replacement}).items())


@SEEDED
@given(st.binary() | st.just(b'{"body": {"model": "data"}}'))
def test_multipart_replacement_keeps_the_file_bytes(content):
    template = (
        b'--boundary\r\nContent-Disposition: form-data; name="file"; filename="model"\r\n\r\n%b\r\n'
        b"--boundary\r\ncontent-disposition: form-data; name=model\r\n\r\n%b\r\n--boundary--\r\n"
    )
    request = RawRequest(
        "/audio", "", 'multipart/form-data; boundary="boundary"', template % (content, b"old")
    )
    assert find_models(request) == ["old"]
    assert map_models(request, lambda _: "new").body == template % (content, b"new")
