import re
from datetime import timedelta

import pytest

from heartglass.web import middleware
from heartglass.web.routes import api, exam_page, pages
from heartglass.web.storage import readers
from tests.web.helpers import start_server


def sign_in(client, token):
    assert client.get("/signin", params={"token": token}).status_code == 303


def test_all_routes_except_sign_in_and_health_require_authentication(server):
    routes = [
        (m, r.path)
        for r in (*api.router.routes, *pages.router.routes, *exam_page.router.routes)
        for m in r.methods
    ]
    routes += [("GET", path) for path in ("/openapi.json", "/static/page.js", "/no-such-page")]
    assert len(routes) > 20
    with server.create_anonymous_client() as client:
        for method, path in routes:
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Accept": "text/html"}):
                status = client.request(method, path.format(exam_id=1), headers=headers).status_code
                assert status == (200 if (method, path) == ("GET", "/signin") else 401), path
        assert client.get("/health").json() == client.get("/api/health").json() == {"status": "ok"}


def test_session_ends_on_sign_out_revocation_reissue_or_expiry(server, monkeypatch):
    db, same_origin = server.state.db, {"Origin": server.address.url}
    for end_session in (
        lambda client: client.post("/signout", headers=same_origin),
        lambda client: readers.revoke_token(db, "BEN"),
        lambda client: readers.issue_token(db, " ben"),
    ):
        with server.create_anonymous_client() as client:
            sign_in(client, readers.issue_token(db, "Ben"))
            cookies = dict(client.cookies)
            assert client.get("/").status_code == 200
            end_session(client)
        with server.create_anonymous_client(cookies=cookies) as client:
            assert client.get("/").status_code == 401
    assert list(readers.list_readers(db)) == ["Ada", "Ben"]
    monkeypatch.setattr(readers, "SESSION_LIFETIME", timedelta(seconds=-1))
    assert readers.authenticate_cookie(db, readers.create_session(db, server.token)) is None


def test_revoked_token_is_rejected_and_secrets_are_not_stored(server):
    db = server.state.db
    token = readers.issue_token(db, "Cy")
    with server.create_anonymous_client(headers={"Authorization": f"Bearer {token}"}) as client:
        signed_in = client.post("/signin", data={"token": server.address.build_sign_in_link(token)})
        assert re.search("HttpOnly.*SameSite=lax", signed_in.headers["set-cookie"])
        stored = b"".join(file.read_bytes() for file in db.directory.glob("room.sqlite*"))
        assert b"Cy" in stored
        assert not any(secret.encode() in stored for secret in (token, *client.cookies.values()))
        readers.revoke_token(db, "Cy")
        assert client.get("/api/exams").status_code == 401
        assert client.get("/signin", params={"token": token}).status_code == 401


def test_cookie_authenticated_write_requires_same_origin(server):
    other_port = f"http://127.0.0.1:{server.address.port + 1}"
    with server.create_anonymous_client() as client:
        sign_in(client, server.token)
        for headers in ({}, *({"Origin": o} for o in ("https://site.invalid", "null", other_port))):
            assert client.delete("/api/exams/1", headers=headers).status_code == 403
        same_origin = {"Origin": server.address.url}
        assert client.delete("/api/exams/1", headers=same_origin).status_code == 404
        form = {"token": server.token}
        assert client.post("/signin", data=form, headers={"Origin": other_port}).status_code == 403


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9", 200), ("site.invalid", 400), ("localhost.site.invalid", 400), ("", 400)],
)
def test_host_header_must_be_allowed(server, host, status):
    for path in ("/health", "/api/exams"):
        assert server.client.get(path, headers={"Host": host}).status_code == status


def test_public_url_is_allowed_and_sets_secure_cookie(tmp_path):
    with start_server(tmp_path, None, "https://ecg.invalid") as server:
        headers = {"Host": "ecg.invalid", "Origin": "https://ecg.invalid"}
        response = server.client.post("/signin", data={"token": server.token}, headers=headers)
    assert "Secure" in response.headers["set-cookie"]


def test_responses_have_strict_csp_and_no_store(server):
    with server.create_anonymous_client() as client:
        responses = [client.get("/"), client.get("/signin")]
    responses += [
        server.client.get(path) for path in ("/", "/docs", "/api/exams", "/static/page.js")
    ]
    for response in responses:
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert response.headers["cache-control"] == "no-store"
        assert not re.search("https?://", response.text)


def test_oversized_body_returns_413_with_or_without_content_length(server, monkeypatch):
    monkeypatch.setattr(middleware, "MAX_UPLOAD_MB", 0.01)
    with_length = server.upload({"large.csv": b"0\n" * 10_000})
    part_header = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.csv"\r\n\r\n'
    streamed = server.client.post(
        "/api/exams",
        content=iter([part_header, b"0\n" * 10_000]),
        headers={"Content-Type": "multipart/form-data; boundary=b"},
    )
    assert with_length.status_code == streamed.status_code == 413
    assert "0.01 MB" in streamed.json()["detail"]


def test_the_openapi_document_describes_every_api_route(server):
    paths = server.client.get("/openapi.json").json()["paths"]
    for route in api.router.routes:
        (method,) = route.methods
        assert paths[route.path][method.lower()]["security"]
        assert f"{method} {route.path}" in server.client.get("/docs").text
