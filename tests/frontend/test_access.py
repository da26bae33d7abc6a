"""API keys, web pages, and what the log may hold."""

import json
from contextlib import closing
from http.client import HTTPConnection

import openai
import psutil
import pytest
from command import run
from server import Server

from .stage import CHAT, HELLO, accepted, finished, parts

KEY, OTHER_KEY = "sk-first-7c1e", "sk-second-90ab42"
MODELS, REBUILD = "/v1/models", "/v1/cache/rebuild"
LISTED, UNLISTED = "https://chat.example", "https://other.example"
BROWSER = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64)", "Accept-Language": "en"}
PREFLIGHT = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization,x-stainless-os",
}


def send(server, path, headers=None, body=None, method=None):
    """The response, with its body as `text`."""
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        data = body if body is None or isinstance(body, str) else json.dumps(body)
        connection.request(method or ("POST" if data else "GET"), path, data, headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


def refusal(response):
    return response.status, json.loads(response.text)["error"]["code"]


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_either_header_may_carry_any_of_the_keys(make_stage):
    stage = make_stage(api_keys=[KEY, OTHER_KEY])
    for headers in [
        bearer(KEY),
        bearer(OTHER_KEY),
        {"authorization": f"bearer  {KEY}"},
        {"X-Api-Key": KEY},
        bearer("placeholder") | {"x-api-key": OTHER_KEY},
        bearer(KEY) | {"x-api-key": "placeholder"},
    ]:
        assert send(stage, MODELS, headers).status == 200, headers
    assert stage.client.with_options(api_key=KEY).models.list().data
    with pytest.raises(openai.AuthenticationError):
        stage.client.models.list()


def test_a_key_that_is_nearly_right_is_wrong(make_stage):
    stage = make_stage(api_keys=[KEY])
    for key in [KEY[:-1], KEY * 2, KEY.upper(), "x" + KEY[1:], KEY[:-1] + "x"]:
        response = send(stage, MODELS, bearer(key))
        assert refusal(response) == (401, "invalid_api_key")
        assert KEY[1:-1] not in response.text.lower()
    for headers in [bearer(""), {"x-api-key": ""}, {"Authorization": f"Basic {KEY}"}]:
        assert refusal(send(stage, MODELS, headers)) == (401, "missing_api_key")


def test_a_key_guards_everything_but_health_and_the_consoles_files(make_stage):
    stage = make_stage(api_keys=[KEY])
    listing = json.loads(send(stage, "/absent", bearer(KEY)).text)["error"]["message"]
    routes = [route.split() for route in listing.split("this server has ")[1].split(", ")]
    assert ["POST", REBUILD] in routes
    for method, path in [*routes, ("GET", "/absent"), ("GET", "/health/x"), ("OPTIONS", MODELS)]:
        response = send(stage, path.replace("/console/*", "/console/main.js"), method=method)
        is_open = path in ("/health", "/health/live", "/health/ready", "/", "/console/*")
        expected = (200, None) if is_open else (401, "Bearer")
        assert (response.status, response.headers["WWW-Authenticate"]) == expected, path


@pytest.mark.parametrize("path", [CHAT, REBUILD])
def test_by_default_no_page_of_another_site_can_post(stage, path):
    for headers in [
        {"Origin": UNLISTED, "Sec-Fetch-Site": "cross-site"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"},
        # After DNS rebinding, the browser takes the server for the page's own.
        {"Origin": "http://other.example:1919", "Host": "other.example:1919"},
        {"Origin": "http://127.0.0.1.example", "Host": "127.0.0.1.example"},
    ]:
        response = send(stage, path, headers | {"Content-Type": "text/plain"}, {"messages": HELLO})
        assert refusal(response) == (403, "origin_not_allowed"), headers
    response = send(stage, path, PREFLIGHT | {"Origin": UNLISTED}, method="OPTIONS")
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (403, None)


def test_a_page_cannot_read_under_a_name_that_may_be_rebound(make_stage):
    headers = BROWSER | {"Host": "other.example"}
    assert refusal(send(make_stage(), MODELS, headers)) == (403, "origin_not_allowed")
    assert send(make_stage(cors_origins=["http://other.example"]), MODELS, headers).status == 200
    assert send(make_stage(api_keys=[KEY]), MODELS, headers | bearer(KEY)).status == 200


def test_with_a_key_the_servers_own_page_can_post_under_any_name(make_stage):
    stage = make_stage(api_keys=[KEY])
    page = BROWSER | {"Host": "box:1919", "Origin": "http://box:1919"}
    assert refusal(send(stage, CHAT, page, "{")) == (401, "missing_api_key")
    assert refusal(send(stage, CHAT, page | bearer(KEY), "{")) == (400, "invalid_json")
    other = page | bearer(KEY) | {"Origin": UNLISTED}
    assert refusal(send(stage, CHAT, other, "{")) == (403, "origin_not_allowed")


def test_proxies_containers_and_the_servers_own_pages_get_through(stage):
    for headers in [
        {"Host": "llm.example", "X-Forwarded-For": "192.0.2.1"},
        {"Host": "sluice:1919", "User-Agent": "node", "Accept-Language": "*"},
        {"Host": "box:1919", "User-Agent": "Mozilla/5.0 (Windows NT 10.0) PowerShell/7.4"},
        BROWSER | {"Host": "localhost:1919"},
        BROWSER | {"Host": "[::1]:1919", "Origin": "http://[::1]:1919"},
        BROWSER | {"Host": "192.0.2.1:1919", "Origin": "http://192.0.2.1:1919"},
        BROWSER | {"Host": "chat.example", "Origin": LISTED, "Sec-Fetch-Site": "same-origin"},
    ]:
        assert send(stage, MODELS, headers).status == 200, headers


def test_a_listed_origin_gets_its_preflight_and_can_read_every_reply(make_stage):
    stage = make_stage(cors_origins=[LISTED], api_keys=[KEY], max_body_bytes=1000)
    page = {"Origin": LISTED}
    preflight = send(stage, CHAT, PREFLIGHT | page, method="OPTIONS")
    assert "POST" in preflight.headers["Access-Control-Allow-Methods"]
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
    connection = stage.connect().ask(
        CHAT, {"messages": HELLO, "stream": True}, f"Origin: {LISTED}", f"x-api-key: {KEY}"
    )
    stage.emit(stage.next_generate(), accepted(), parts("a"), finished())
    with connection.response() as stream:
        stream.read()
    responses = [preflight, stream, send(stage, MODELS, page), send(stage, CHAT, page, "a" * 2000)]
    assert [response.status for response in responses] == [200, 200, 401, 413]
    for response in responses:
        assert response.headers["Access-Control-Allow-Origin"] == LISTED
        assert response.headers["Vary"] == "Origin"

    with connection.ask("/health").response() as next_on_the_connection:
        assert "Access-Control-Allow-Origin" not in next_on_the_connection.headers
    for origin in [UNLISTED, LISTED + ".other.example", LISTED + ":8443"]:
        response = send(stage, MODELS, bearer(KEY) | {"Origin": origin})
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (403, None)


def test_a_star_lists_every_origin(make_stage):
    response = send(make_stage(cors_origins=["*"]), MODELS, {"Origin": UNLISTED})
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, UNLISTED)


def test_the_flags_set_the_keys_and_the_origins(tiny_model, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfsk-a\r\n\r\nsk-b\r\n")
    flags = ["--api-key", KEY, "--api-key", OTHER_KEY, "--api-key-file", tmp_path / "keys"]
    flags += ["--cors-origins", "HTTPS://Chat.Example:443/, http://localhost:3000"]
    with Server(tiny_model, "--device", "cpu", *flags, env={"SLUICE_API_KEY": "sk-c"}) as server:
        for key in [KEY, OTHER_KEY, "sk-a", "sk-b"]:
            assert send(server, MODELS, bearer(key)).status == 200
        assert send(server, MODELS, bearer("sk-c")).status == 401
        for origin, status in [(LISTED, 200), ("http://localhost:3000", 200), (UNLISTED, 403)]:
            assert send(server, MODELS, bearer(KEY) | {"Origin": origin}).status == status


@pytest.mark.parametrize("source", ["flag", "variable"])
def test_no_prompt_or_key_is_logged_or_shown_by_a_worker(agent_model, source):
    secret = "confidential"
    flags, env = (["--api-key", KEY], {}) if source == "flag" else ([], {"SLUICE_API_KEY": KEY})
    chat = {"messages": [{"role": "user", "content": secret}], "max_tokens": 2}
    history = [{"role": "assistant", "tool_calls": [{"function": {"name": secret}}]}]
    with Server(agent_model, "--device", "cpu", *flags, env=env) as server:
        for path, key, body, status in [
            (CHAT, KEY, chat, 200),
            (CHAT, KEY, chat | {"stream": True, "tools": [{"function": {"name": secret}}]}, 200),
            (CHAT, KEY, chat | {"messages": history}, 200),
            ("/v1/completions", KEY, {"prompt": secret, "echo": True}, 200),
            ("/v1/completions", KEY, {"prompt": secret * 1000}, 400),
            (CHAT, KEY, {"messages": secret}, 400),
            (CHAT, KEY, "{" + secret, 400),
            (f"/{secret}?key={KEY}", KEY, None, 404),
            (CHAT, OTHER_KEY, chat, 401),
        ]:
            assert send(server, path, bearer(key), body).status == status, body
        workers = psutil.Process(server.process.pid).children()
        assert len(workers) == 3
        for worker in workers:
            assert KEY not in f"{worker.cmdline()} {worker.environ()}"
    assert "Ready in" in server.log
    assert not [text for text in [secret, KEY, OTHER_KEY] if text in server.log]


def test_an_unusable_key_stops_the_server_unquoted(tmp_path):
    (tmp_path / "blank").write_text("\n")
    for flags, env, complaint in [
        (["--api-key", ""], {}, "--api-key"),
        ([], {"SLUICE_API_KEY": ""}, "SLUICE_API_KEY is empty"),
        (["--api-key", f"{KEY} {KEY}"], {}, "a space"),
        (["--api-key-file", tmp_path / "blank"], {}, "holds no key"),
        (["--api-key-file", tmp_path / "absent"], {}, "is missing"),
    ]:
        result = run("serve", tmp_path, "--port", 0, *flags, **env)
        assert (result.returncode != 0, result.stdout) == (True, ""), flags
        assert complaint in result.stderr and KEY not in result.stderr


@pytest.mark.parametrize(
    ("flags", "warns"),
    [
        ([], False),
        (["--host", "localhost"], False),
        (["--host", "0.0.0.0"], True),
        (["--host", "0.0.0.0", "--api-key", KEY], False),
        (["--cors-origins", "*"], True),
    ],
)
def test_a_server_that_is_open_to_others_warns(tmp_path, flags, warns):
    result = run("serve", tmp_path, "--port", 0, *flags)  # With no model, it ends by itself.
    assert "Listening on" in result.stdout
    assert ("There is no API key" in result.stderr) == warns
