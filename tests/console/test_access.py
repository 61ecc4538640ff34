import pytest

from tests.console.office import Office, change
from tests.world import event

ACCEPT = {"rulings": [{"change": change("+X allies C"), "verdict": "accepted"}]}


def test_other_sites_and_malformed_requests_change_nothing(office):
    office.send(event("e", "X", "aids", "B"))
    for status, body, headers in (
        (403, ACCEPT, {"Origin": "http://other.example"}),
        (403, ACCEPT, {"Origin": "http://127.0.0.1:1"}),
        (403, ACCEPT, {"Origin": "null"}),
        (403, ACCEPT, {"Host": "rebound.example", "Origin": "http://rebound.example"}),
        (403, ACCEPT, {"Host": "127.0.0.1.example"}),
        (415, ACCEPT, {"Content-Type": "text/plain"}),
        (413, "", {"Content-Length": "99000000"}),
        (400, "{", {}),
        (400, {"rulings": [{"change": change("+X allies C"), "verdict": "yes"}]}, {}),
    ):
        assert office.request("/api/decisions", body, **headers)[0] == status, headers
    assert office.request("/api/queue", Host="rebound.example")[0] == 403
    assert office.request("/api/queue?limit=many")[0] == 400
    assert office.request("/api/decisions")[0] == 404
    assert office.said("e") is None
    own = {"Host": "localhost:8000", "Origin": "http://localhost:8000"}
    assert office.request("/api/decisions", ACCEPT, **own)[1]["events"] == 1


@pytest.mark.parametrize("token", [None, "secret"])
def test_off_loopback_only_the_token_opens_it_and_monitoring_stays_open(tmp_path, token):
    with Office(tmp_path / "home", http_host="0.0.0.0", review_token=token) as office:
        for path, body in (
            ("/api/queue", None),
            ("/api/names?text=B", None),
            ("/api/cascade?event_id=bc", None),
            ("/api/decisions", ACCEPT),
        ):
            for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": "Bearer secreté"}):
                assert office.request(path, body, **headers)[0] == (401 if token else 403)
        right = {"Authorization": "Bearer secret", "Host": "review.example"}
        assert office.request("/api/queue", **right)[0] == (200 if token else 403)
        assert {office.request(path)[0] for path in ("/metrics", "/healthz", "/readyz")} == {200}
