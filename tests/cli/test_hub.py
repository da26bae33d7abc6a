"""Downloads by `sluice serve`, from a mock hub and once from the real one."""

import base64
import json
import os
import pty
import signal
import socket
import subprocess
from pathlib import Path

import httpx
import pytest
from command import in_bytes, run
from filelock import FileLock
from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    scan_cache_dir,
    snapshot_download,
)
from huggingface_hub.errors import OfflineModeIsEnabled
from lifecycle import PATIENCE, failure_of, wait_for
from mock_hub import INDEX, MODEL, WEIGHTS, shard
from server import SLUICE, Server

FLAGS = ("--device", "cpu", "--cpu-threads", "1")


def start(*flags, model=MODEL, **env):
    return Server(model, *FLAGS, *flags, env=env)


def serve(*flags, **env):
    """Runs a server until it is healthy, and returns its log."""
    with start(*flags, **env) as server:
        return server.log


def snapshot(cache, revision="main"):
    """The cached files, as huggingface_hub finds them."""
    folder = snapshot_download(MODEL, revision=revision, cache_dir=cache, local_files_only=True)
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def blob(cache, hub, suffix=""):
    return cache / "models--acme--tiny" / "blobs" / (hub.describe(WEIGHTS)[0] + suffix)


@pytest.mark.parametrize("redirects", [True, False])
def test_huggingface_hub_reads_the_cache_that_we_write(hub, cache, redirects):
    hub.redirects = redirects
    assert "warning" not in serve()
    assert snapshot(cache) == hub.files
    scan = scan_cache_dir(cache)
    assert not scan.warnings
    assert [set(repository.refs) for repository in scan.repos] == [{"main"}]
    assert blob(cache, hub).exists()


def test_we_read_the_cache_that_huggingface_hub_writes(hub, cache):
    for name in hub.files:
        hf_hub_download(MODEL, name, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    serve(HF_HUB_OFFLINE="1")
    assert hub.requests == []
    serve()
    assert [request.path for request in hub.requests] == [f"/api/models/{MODEL}/revision/main"]


def test_only_the_files_that_serving_needs_are_downloaded(hub, cache):
    shard(hub)
    needed = dict(hub.files)
    for name in ["consolidated.safetensors", "pytorch_model.bin", "onnx/config.json", "README.md"]:
        hub.files[name] = b"of no use"
    serve()
    assert snapshot(cache) == needed


def test_a_model_with_only_tiktokens_ranks_is_pulled_checked_and_served(hub, cache):
    del hub.files["tokenizer.json"]
    ranks = (b"%s %d\n" % (base64.b64encode(bytes([byte])), byte) for byte in range(256))
    hub.files["tiktoken.model"] = b"".join(ranks)
    settings = json.loads(hub.files["tokenizer_config.json"])
    names = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    settings["added_tokens_decoder"] = {id_: {"content": n} for id_, n in enumerate(names, 256)}
    settings["auto_map"] = {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]}
    hub.files["tokenizer_config.json"] = json.dumps(settings).encode()
    assert run("check", MODEL, "--device", "cpu").returncode == 0
    assert run("pull", MODEL).returncode == 0
    assert snapshot(cache) == hub.files
    with start("--dummy-weight", HF_HUB_OFFLINE="1") as server:
        assert server.request("/tokenize", {"prompt": "a<|im_end|>"})[1]["tokens"] == [97, 258]
    serve(HF_HUB_OFFLINE="1")


def test_a_single_weights_file_wins_over_a_stale_index(hub, cache):
    hub.files[INDEX] = json.dumps({"weight_map": {"lm_head.weight": "gone.safetensors"}}).encode()
    hf_hub_download(MODEL, INDEX, cache_dir=cache, endpoint=hub.url, token=False)
    serve()
    assert snapshot(cache) == hub.files


def test_a_new_commit_downloads_only_what_changed(hub, cache):
    serve()
    hub.files["config.json"] += b"\n"
    serve()
    assert snapshot(cache) == hub.files
    assert len(hub.downloads()) == 1


def test_a_revision_is_a_ref_or_a_commit(hub, cache):
    hub.revision = "refs/pr/1"
    serve("--revision", "refs/pr/1")
    assert snapshot(cache, "refs/pr/1") == hub.files
    serve("--revision", hub.commit, HF_HUB_OFFLINE="true")
    assert "no branch, tag or commit 'main'" in failure_of(start())


def test_hf_hub_cache_overrides_hf_home(hub, cache, tmp_path):
    serve(HF_HUB_CACHE=str(tmp_path / "elsewhere"))
    assert snapshot(tmp_path / "elsewhere") == hub.files
    assert not cache.exists()


def test_a_download_goes_on_for_as_long_as_it_gains_ground(hub, cache):
    hub.faults = [503, *["cut"] * 6]
    serve()
    assert snapshot(cache) == hub.files
    assert hub.downloads()[2].range == f"bytes={len(hub.files[WEIGHTS]) // 2}-"


def test_a_stalled_download_is_tried_again(hub, cache):
    hub.faults = ["stall"]
    serve(HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert snapshot(cache) == hub.files


def test_a_server_that_ignores_ranges_starts_the_file_again(hub, cache):
    hub.honours_ranges = False
    hub.faults = ["cut"]
    serve()
    assert snapshot(cache) == hub.files


def test_a_store_that_stays_down_ends_the_server(hub):
    hub.faults = [503] * 100
    message = failure_of(start())
    assert WEIGHTS in message and "HTTP 503" in message


def test_ctrl_c_ends_a_download_at_once_and_the_next_run_resumes_it(hub, cache):
    hub.faults = ["stall"]
    half, partial = len(hub.files[WEIGHTS]) // 2, blob(cache, hub, ".incomplete")
    server = start(HF_HUB_DOWNLOAD_TIMEOUT="3600")
    try:
        wait_for(lambda: partial.exists() and partial.stat().st_size == half)
        wait_for(lambda: "weights" in server.request("/health")[1]["progress"]["stage"])
        status, health = server.request("/health")
        assert (status, health["progress"]["total"]) == (503, len(hub.files[WEIGHTS]))
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(PATIENCE) == 0
    finally:
        server.stop()
    assert "no whole copy" in failure_of(start(HF_HUB_OFFLINE="1"))
    serve()
    assert hub.downloads()[-1].range == f"bytes={half}-"
    assert snapshot(cache) == hub.files


@pytest.mark.parametrize("extra_bytes", [-1000, 0, 1000])
def test_a_damaged_partial_file_is_replaced(hub, cache, extra_bytes):
    partial = blob(cache, hub, ".incomplete")
    partial.parent.mkdir(parents=True)
    partial.write_bytes(bytes(len(hub.files[WEIGHTS]) + extra_bytes))
    serve()
    assert snapshot(cache) == hub.files


def test_weights_with_a_wrong_checksum_never_enter_the_cache(hub, cache):
    hub.faults = ["damage"] * 100
    assert f"{WEIGHTS} does not match its checksum" in failure_of(start())
    assert not list(blob(cache, hub).parent.glob(blob(cache, hub).name + "*"))


def test_a_small_file_with_a_wrong_checksum_is_refused(hub):
    hub.metadata["config.json"] = hub.describe("config.json")
    hub.files["config.json"] = hub.files["config.json"].replace(b"10000.0", b"20000.0")
    assert "config.json does not match its checksum" in failure_of(start())


def test_a_model_larger_than_the_disk_is_refused_before_it_is_downloaded(hub):
    hub.metadata[WEIGHTS] = ("0" * 64, 9 * 10**18)
    assert "needs 9000000.0 TB more" in failure_of(start())
    assert not hub.downloads()


def test_a_download_waits_for_the_lock_that_huggingface_hub_takes(hub, cache):
    lock = FileLock(cache / ".locks" / "models--acme--tiny" / blob(cache, hub, ".lock").name)
    server = None
    try:
        with lock:
            server = start()
            wait_for(lambda: "Waiting for another process" in server.log)
            blob(cache, hub).write_bytes(hub.files[WEIGHTS])
        server.wait_until_healthy()
    finally:
        if server:
            server.stop()
    assert not hub.downloads()


@pytest.mark.parametrize(("source", "store"), [("variable", "localhost"), ("file", "127.0.0.1")])
def test_the_token_goes_to_the_hub_and_to_no_other_host_or_port(hub, cache, source, store):
    hub.store_url = hub.store_url.replace("localhost", store)
    hub.token = "hf_example"
    if source == "file":
        (cache.parent / "token").write_text(hub.token + "\r\n")
    log = serve(HF_TOKEN=hub.token if source == "variable" else "")
    sent = {(request.at_store, request.authorization) for request in hub.requests}
    assert sent == {(False, "Bearer hf_example"), (True, None)}
    assert hub.token not in log


def test_a_gated_model_says_how_to_get_access(hub):
    hub.token = "hf_example"
    message = failure_of(start())
    assert f"accept its terms at {hub.url}/{MODEL}" in message and "set HF_TOKEN" in message


def test_an_unknown_id_may_be_a_mistyped_folder(hub, cache):
    assert "models/tiny is neither a folder here nor a model" in failure_of(
        start(model="models/tiny")
    )
    assert not cache.exists()


@pytest.mark.parametrize("path", ["/absent/model", "./absent", "a/b/c", "../absent"])
def test_a_missing_folder_is_not_looked_for_on_the_hub(hub, path):
    assert f"cannot open the folder {path}: No such file" in failure_of(start(model=path))
    assert hub.requests == []


def test_a_file_is_not_a_model(hub, tiny_model):
    assert "takes the folder" in failure_of(start(model=tiny_model / WEIGHTS))


def test_a_repository_without_safetensors_is_refused_from_its_listing(hub):
    hub.files["model.onnx"] = hub.files.pop(WEIGHTS)
    assert "not ONNX" in failure_of(start())
    assert len(hub.requests) == 1


@pytest.mark.parametrize("fault", ["closed", "silent", "broken update"])
def test_the_cache_stands_in_for_a_hub_that_fails(hub, cache, fault):
    serve()
    before = snapshot(cache)
    if fault == "closed":
        hub.close()
    elif fault == "silent":
        hub.is_silent = True
    else:
        hub.files[WEIGHTS] += b" "
        hub.faults = ["damage"] * 100
    # Without a limit of its own on the update, the server would outlast the test.
    assert "Using the cached copy" in serve(HF_HUB_ETAG_TIMEOUT="3600")
    assert snapshot(cache) == before


def test_an_unreachable_hub_and_an_empty_cache_end_the_server(hub):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unused.getsockname()[1]}"
        message = failure_of(start(HF_ENDPOINT=endpoint))
    assert endpoint in message and "Check the network" in message


@pytest.mark.parametrize("name", ["../../../../outside.safetensors", "{root}/outside.safetensors"])
def test_an_index_cannot_name_a_file_outside_the_cache(hub, tmp_path, name):
    name = name.format(root=tmp_path)
    hub.files[name] = hub.files.pop(WEIGHTS)
    hub.files[INDEX] = json.dumps({"weight_map": {"lm_head.weight": name}}).encode()
    assert "not a file inside the model" in failure_of(start())
    assert os.listdir(tmp_path) == ["hub"]


def test_neither_an_etag_nor_a_revision_can_lead_outside_the_cache(hub, tmp_path):
    assert "is not the name of a branch" in failure_of(start("--revision", "../../../outside"))
    hub.metadata[WEIGHTS] = ("../../../outside", len(hub.files[WEIGHTS]))
    assert "no usable size and ETag" in failure_of(start())
    assert os.listdir(tmp_path) == ["hub"]


def test_a_terminal_gets_a_progress_bar_and_a_file_gets_lines(hub, tmp_path):
    hub.faults = ["stall"]
    screen, terminal = pty.openpty()
    command = [SLUICE, "serve", MODEL, "--port", "0", *FLAGS]
    process = subprocess.Popen(command, stderr=terminal, env={**os.environ, "TERM": "xterm"})
    os.close(terminal)
    try:
        shown = b""
        while b"% Downloading the weights" not in shown:
            shown += os.read(screen, 4096)
    finally:
        process.send_signal(signal.SIGINT)
        process.wait(PATIENCE)
        os.close(screen)
    assert b"\r\x1b[K[" in shown
    assert "\x1b" not in serve(TERM="xterm")


def test_a_real_model_downloads_and_answers(real_model, tmp_path):
    model = real_model.parents[1].name.removeprefix("models--").replace("--", "/")
    try:
        get_hf_file_metadata(hf_hub_url(model, "config.json"))
    except (httpx.TransportError, OfflineModeIsEnabled):
        pytest.skip("the hub cannot be reached")
    with start(model=model, HF_HUB_CACHE=str(tmp_path)) as server:
        body = {"model": model, "prompt": "The capital of France is", "temperature": 0}
        _, reply = server.request("/v1/completions", {**body, "max_tokens": 4})
    assert "Paris" in reply["choices"][0]["text"]
    ours = Path(snapshot_download(model, cache_dir=tmp_path, local_files_only=True))
    assert (ours / WEIGHTS).resolve().name == (real_model / WEIGHTS).resolve().name


def test_check_asks_the_hub_nothing_about_a_cached_model(hub):
    assert run("check", MODEL, *FLAGS, "--download").returncode == 0
    hub.requests.clear()
    assert run("check", MODEL, *FLAGS).returncode == 0
    assert hub.requests == []


def test_pull_fills_the_cache_and_prints_the_folder(hub, cache):
    result = run("pull", MODEL)
    assert result.returncode == 0, result.stderr
    assert result.stdout == f"{cache}/models--acme--tiny/snapshots/{hub.commit}\n"
    assert snapshot(cache) == hub.files
    absent = run("pull", "acme/absent")
    assert absent.returncode == 1 and "check the spelling" in absent.stderr


def test_dummy_weights_download_none_and_leave_the_real_ones_for_later(hub, cache):
    serve("--dummy-weight")
    assert hub.downloads() == [] and "tokenizer.json" in snapshot(cache)
    serve("--dummy-weight", HF_HUB_OFFLINE="1")
    assert "no whole copy" in failure_of(start(HF_HUB_OFFLINE="1"))
    serve()
    assert snapshot(cache) == hub.files


def test_dummy_weights_do_not_lead_the_revision_away_from_real_ones(hub, cache):
    serve()
    whole = dict(hub.files)
    hub.files["config.json"] += b"\n"
    serve("--dummy-weight")
    assert snapshot(cache) == whole


@pytest.mark.parametrize(
    ("asked", "headers"),
    [
        ("GET /api/", {"RateLimit": '"pages";r=5;t=9999, "api";r=0;t=1'}),
        (f"HEAD /{MODEL}/resolve/", {"Retry-After": "1"}),
        ("GET /content/model", {"Retry-After": "Mon, 01 Jan 2001 00:00:01 GMT"}),
    ],
)
def test_the_hub_is_left_alone_for_as_long_as_it_asks(hub, cache, asked, headers):
    hub.limits[asked] = [headers | {"Date": "Mon, 01 Jan 2001 00:00:00 GMT"}]
    result = run("pull", MODEL)
    assert result.returncode == 0 and snapshot(cache) == hub.files
    refused = next(
        i for i, r in enumerate(hub.requests) if f"{r.method} {r.path}".startswith(asked)
    )
    assert hub.requests[refused + 1].time - hub.requests[refused].time >= 1
    assert "(HTTP 429); waiting 1 s, as it asks" in result.stderr


@pytest.mark.parametrize("seconds", [901, 9010, 10**30])
def test_a_wait_that_is_too_long_is_refused_at_once(hub, seconds):
    hub.limits["GET /api/"] = [{"Retry-After": seconds}]
    result = run("pull", MODEL, timeout=PATIENCE)
    assert result.returncode == 1 and "Sluice waits 15 minutes in all" in result.stderr
    assert len(hub.requests) == 1


def test_a_wait_for_the_hub_shows_in_health_and_ends_on_ctrl_c(hub):
    hub.limits["GET /api/"] = [{"RateLimit": '"api";r=0;t=300'}]
    server = start()
    try:
        wait_for(lambda: server.request("/health")[1].get("progress", {}).get("total") == 300)
    finally:
        assert server.stop() == 0
    assert len(hub.requests) == 1


def test_an_expired_token_is_left_out_and_blamed_only_where_one_is_needed(hub, cache):
    hub.expired_token, hub.token = "hf_old", "hf_new"
    gated = run("pull", MODEL, HF_TOKEN="hf_old")
    assert gated.returncode == 1 and "renew your token" in gated.stderr
    hub.token = None
    public = run("pull", MODEL, HF_TOKEN="hf_old")
    assert public.returncode == 0 and snapshot(cache) == hub.files
    assert public.stderr.count("refuses your token") == 1 and "hf_old" not in public.stderr


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("config.json", lambda data: data.replace(b"Llama", b"Yak").replace(b"llama", b"yak")),
        ("tokenizer.json", lambda data: data[:-20]),
        (WEIGHTS, lambda data: data[:-20]),
    ],
)
def test_an_update_that_cannot_load_does_not_displace_a_copy_that_can(hub, cache, name, spoil):
    folder, good = run("pull", MODEL).stdout, dict(hub.files)
    hub.files[name] = spoil(hub.files[name])
    assert run("pull", MODEL).stdout == folder
    assert f"Using the cached copy of {MODEL}, as its commit {hub.commit} cannot load" in serve()
    assert snapshot(cache) == good


def test_an_update_displaces_a_copy_that_cannot_load(hub, cache):
    config, hub.files["config.json"] = hub.files["config.json"], b"{"
    for name in hub.files:
        hf_hub_download(MODEL, name, cache_dir=cache, endpoint=hub.url, token=False)
    for content in [b"{}", config]:
        hub.files["config.json"] = content
        assert run("pull", MODEL).returncode == 0
        assert snapshot(cache) == hub.files


def test_where_neither_copy_fits_in_memory_their_files_decide(hub, cache):
    def update():
        result = run("check", MODEL, *FLAGS, "--download", "--gpu-memory", "0.01M")
        assert result.returncode == 1
        return snapshot(cache)

    update()
    hub.files["config.json"] += b"\n"
    good = dict(hub.files)
    assert update() == good
    hub.files["tokenizer.json"] = b"{"
    assert update() == good


def test_list_and_rm_agree_with_the_hub_s_own_scan(hub, cache):
    assert run("list").stdout == ""
    assert run("pull", MODEL).returncode == 0
    snapshot = cache / "models--other--kept" / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    sizes = {repo.repo_id: repo.size_on_disk for repo in scan_cache_dir(cache).repos}
    listed = dict(line.split(maxsplit=1) for line in run("list").stdout.splitlines()[1:])
    assert set(listed) == set(sizes)
    assert in_bytes(listed[MODEL]) == pytest.approx(sizes[MODEL], rel=0.02)
    assert run("rm", MODEL).stdout.startswith(f"Removed {MODEL}")
    assert [repo.repo_id for repo in scan_cache_dir(cache).repos] == ["other/kept"]


def test_rm_removes_nothing_if_an_id_is_wrong_or_a_download_runs(hub, cache):
    folder = Path(run("pull", MODEL).stdout.strip())
    for wrong in ["other/absent", "..", str(folder)]:
        assert "nothing was removed" in run("rm", MODEL, wrong).stderr
    with FileLock(cache / ".locks" / folder.parents[1].name / "blob.lock"):
        assert "is being downloaded" in run("rm", MODEL).stderr
    assert run("rm", SLUICE_MODEL=MODEL).returncode == 2
    assert (folder / WEIGHTS).exists()
