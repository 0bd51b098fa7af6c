"""A URL's login and query reach no error and no saved file."""

import json

import pytest

from stepbench.core.errors import CaseFailed
from stepbench.core.results.run import Outcome
from stepbench.store.files import json_bytes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot reach https://a:hunter2@host/x", "cannot reach https://<hidden>@host/x"),
        ("403 for 'https://host/w.pt?X-Amz-Signature=1&b=2'", "403 for 'https://host/w.pt?<hidden>'"),
        ("s3://a:b@host/w.pt?hunter2 is gone", "s3://<hidden>@host/w.pt?<hidden> is gone"),
        ("https://host/x#access_token=1", "https://host/x#<hidden>"),
        (
            "retries exceeded with url: /w.pt?sig=1 (timeout)",
            "retries exceeded with url: /w.pt?<hidden> (timeout)",
        ),
        ("git+https://host/a@main, https://host/b#usage; is n=1? no", None),
    ],
)
def test_secrets_are_hidden_once_and_for_good(text, expected):
    expected, failure = expected or text, CaseFailed("error", text, text)
    outcome = Outcome("a", "error", text, detail=failure.detail)
    assert {str(failure), failure.reason, failure.detail, outcome.reason, outcome.detail} == {expected}
    assert json.loads(json_bytes({"options": [text]})) == {"options": [expected]}


def test_cases_that_differ_in_a_query_keep_their_names():
    names = [{"name": f"test_get[https://host/x?page={page}]"} for page in (1, 2)]
    assert json.loads(json_bytes(names)) == names
