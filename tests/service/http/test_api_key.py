import bentoml
import httpx
import pytest

GUARDED = [
    "/predict",
    "/predict_batch",
    "/intervene",
    "/feedback",
    "/annotations",
    "/names",
    "/decisions",
    "/preview",
    "/table",
    "/model",
    "/metrics",
    "/",
    "/docs.json",
    "/schema.json",
]


@pytest.fixture(scope="module")
def stranger(strict_server):
    with httpx.Client(base_url=strict_server.url, timeout=120, trust_env=False) as client:
        yield client


@pytest.mark.parametrize("path", [*GUARDED, "/ui/%2e%2e/model", "/readyz/x"])
def test_without_the_key(stranger, refusal, path):
    for method in ("GET", "POST"):
        assert "Authorization: Bearer" in refusal(stranger.request(method, path), 401, "unauthorized")


@pytest.mark.parametrize("path", ["/livez", "/readyz", "/healthz", "/ui", "/ui/main.js"])
def test_probes_and_the_consoles_files_are_open(stranger, path):
    assert stranger.get(path).status_code == 200


@pytest.mark.parametrize("header", [b"Bearer", b"Bearer s", b"Bearer \xff\xfe", b"Basic !", b"Basic YQ", b""])
def test_a_wrong_key(stranger, header):
    assert stranger.get("/model", headers={"Authorization": header}).status_code == 401


def test_ways_to_give_the_key(stranger, api_key):
    for headers in ({"Authorization": f"bearer {api_key}".encode()}, {"X-API-Key": api_key.encode()}):
        assert stranger.get("/model", headers=headers).status_code == 200


def test_a_browsers_password_opens_the_openapi_page_but_posts_nothing(stranger, api_key):
    assert stranger.get("/").headers["WWW-Authenticate"].startswith("Basic")
    assert stranger.get("/", auth=("anyone", api_key)).status_code == 200
    assert stranger.post("/model", auth=("anyone", api_key)).status_code == 401


def test_bentomls_client_sends_it_as_a_token(strict_server, api_key):
    with bentoml.SyncHTTPClient(strict_server.url, token=api_key, timeout=120) as client:
        assert len(client.model()["concepts"]) == 400
