"""How the console's files are served. These need no browser."""

from server import ROOT

from ..frontend.test_access import KEY, refusal, send

WEB = ROOT / "frontend" / "console" / "web"
TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def test_every_file_is_served_whole_and_without_a_key(make_stage):
    stage = make_stage(api_keys=[KEY])
    files = {"/": WEB / "index.html"} | {f"/console/{file.name}": file for file in WEB.iterdir()}
    for path, file in files.items():
        response = send(stage, path)
        assert (response.status, response.text) == (200, file.read_text()), path
        assert response.headers.get_content_type() == TYPES[file.suffix[1:]]
        policy = response.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy


def test_a_probe_of_the_root_succeeds(stage):
    response = send(stage, "/", method="HEAD")
    assert (response.status, response.text) == (200, "")


def test_other_paths_are_not_files(stage):
    for path in ["/console/", "/console/absent.js", "/console/../routes.cc", "/index.html"]:
        assert refusal(send(stage, path)) == (404, "unknown_url"), path
    assert refusal(send(stage, "/", body={"a": 1})) == (405, "method_not_allowed")
