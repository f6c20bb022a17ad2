"""The tests on the bytes of Arrow's text agree with Python's on its characters."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from shiftzoo.data.io.text_bytes import all_between, ends_in_digit, starts_with_letter


@given(st.lists(st.text("09/:a@AZ[`z{ é\u0663", max_size=3)), st.integers(0, 3), st.integers(0, 5))
def test_sliced_and_chunked_text(texts, start, cut):
    whole, texts = pa.array(texts, pa.string())[start:], texts[start:]
    for cells in (whole, pa.chunked_array([whole[:cut], whole[cut:]])):
        assert ends_in_digit(cells).tolist() == [text.endswith(("0", "9")) for text in texts]
        assert starts_with_letter(cells).tolist() == [text.startswith(tuple("aAzZ")) for text in texts]
        assert all_between(cells, "!", "~") == all("!" <= char <= "~" for char in "".join(texts))
