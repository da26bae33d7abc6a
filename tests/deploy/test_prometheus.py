"""A real Prometheus with the shipped configuration scrapes a real server."""

import json
import urllib.request

from server import Server

from .shipped import DEPLOY, SMALL, free_port, program, running, status_of, wait_for

KEY = "the-servers-key"


def test_prometheus_records_what_the_server_generated(tiny_model, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def query(name):
        with urllib.request.urlopen(f"http://{address}/api/v1/query?query={name}") as response:
            return [float(series["value"][1]) for series in json.load(response)["data"]["result"]]

    with Server(tiny_model, *SMALL, "--api-key", KEY) as server:
        body = json.dumps({"prompt": "Hi", "max_tokens": 9, "ignore_eos": True}).encode()
        request = urllib.request.Request(f"{server.url}/v1/completions", body, {"x-api-key": KEY})
        assert status_of(request) == 200

        config = (DEPLOY / "prometheus/prometheus.yml").read_text()
        config = config.replace(":1919", f":{server.port}").replace("15s", "1s")
        (tmp_path / "prometheus.yml").write_text(config)
        (tmp_path / "sluice-api-key").write_text(KEY + "\n")
        with running([*command, f"--web.listen-address={address}"], cwd=tmp_path):
            wait_for(lambda: status_of(f"http://{address}/-/ready") == 200)
            wait_for(lambda: query("up") == [1])
            wait_for(lambda: query("sluice_generated_tokens_total") == [9])
            assert query("sluice_time_to_first_token_seconds_count") == [1]
