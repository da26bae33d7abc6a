"""Flags from a TOML file and from SLUICE_ variables."""

import httpx
import pytest
from command import facts, run
from server import Server


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "sluice.toml").write_text(text)
        return tmp_path / "sluice.toml"

    return write


def context_of(result):
    assert result.returncode == 0, result.stderr
    return int(facts(result, "context")[0].split()[0])


def test_a_flag_overrides_a_variable_which_overrides_the_file(tiny_model, config):
    file = config(f'model = "{tiny_model}"\ndevice = "cpu"\nmax_model_len = 100\nport = 80\n')
    assert context_of(run("check", "--config", file)) == 100
    assert context_of(run("check", SLUICE_CONFIG=file, SLUICE_MAX_MODEL_LEN="")) == 100
    variables = {"SLUICE_CONFIG": file, "SLUICE_MAX_MODEL_LEN": 200}
    assert context_of(run("check", **variables)) == 200
    flags = [tiny_model, "--max-model-len", 300]
    assert context_of(run("check", *flags, **variables, SLUICE_MODEL_PATH="/absent")) == 300


def test_one_way_to_size_the_expert_cache_overrides_the_other(tiny_model, config):
    file = config("moe-cache-rate = 0.5")
    result = run("check", tiny_model, "--device", "cpu", "--config", file, SLUICE_MOE_CACHE_SIZE=8)
    assert "excludes" not in result.stderr and result.returncode != 2


def test_a_server_takes_lists_switches_and_sizes_from_the_file(tiny_model, config):
    file = config(
        'device = "cpu"\nserved-model-name = "filed"\nnum-tokenizer = 2\ngpu = [0]\n'
        'cors-origins = ["https://a.example", "https://b.example"]\napi-key = ["one", "two"]\n'
        'enable-expert-parallel = false\nhost-memory = "1G"\ndrain-timeout = 0.5\n'
    )
    with Server(tiny_model, "--config", file) as server:
        assert server.request("/v1/models")[0] == 401
        for key in ["one", "two"]:
            assert status_with_key(server, key) == 200
    with Server(tiny_model, "--config", file, env={"SLUICE_API_KEY": "three"}) as server:
        assert [status_with_key(server, key) for key in ["one", "three"]] == [401, 200]


def status_with_key(server, key):
    return httpx.get(f"{server.url}/v1/models", headers={"x-api-key": key}).status_code


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ntp-sise = 2", "line 2: unknown key 'tp-sise': did you mean 'tp-size'?"),
        ("colour = 2", "unknown key 'colour': the keys are the flags"),
        ("[server]\nport = 1", "unknown table [server]"),
        ("port = 70000", "line 1: --port: must be a whole number from 0 to 65535"),
        ("port = true", "port must be a number"),
        ("port = [1, 2]", "port must be a number"),
        ("revision = 1.10", "revision must be text in quotes"),
        ("enable-expert-parallel = 2", "must be true or false"),
        ("host-memory = 8", "line 1: --host-memory"),
        ("gpu = [0, 1]\ntp-size = 1", "--gpu names 2 GPUs"),
        ("api-key = []", "api-key is empty"),
        ("tp-size = 2\ntensor-parallel-size = 4", "both set --tp-size"),
        ("moe-cache-rate = 0.5\nmoe-cache-size = 8", "excludes"),
        ('config = "other.toml"', "one file cannot name another"),
        ("\n\ndevice = cpu", "line 3, is not TOML"),
    ],
)
def test_a_fault_in_the_file_is_a_usage_error(tmp_path, config, text, message):
    result = run("serve", tmp_path, "--config", config(text), timeout=20)
    assert result.returncode == 2
    assert message in result.stderr


def test_a_missing_file_is_named(tmp_path):
    result = run("serve", tmp_path, SLUICE_CONFIG=tmp_path / "absent.toml")
    assert result.returncode == 2 and "absent.toml" in result.stderr


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("SLUICE_PORT", "http", "SLUICE_PORT: --port: must be a whole number"),
        ("SLUICE_ENABLE_EXPERT_PARALLEL", "maybe", "SLUICE_ENABLE_EXPERT_PARALLEL: "),
        ("SLUICE_API_KEY_FILE", "", "SLUICE_API_KEY_FILE: --api-key-file: is empty"),
        ("SLUICE_API_KYE", "secret", "did you mean SLUICE_API_KEY?"),
        ("SLUICE_TPSIZE", "2", "did you mean SLUICE_TP_SIZE?"),
    ],
)
def test_a_bad_or_misspelt_variable_is_a_usage_error(tmp_path, name, value, message):
    result = run("serve", tmp_path, timeout=20, **{name: value})
    assert result.returncode == 2
    assert message in result.stderr and "secret" not in result.stderr


def test_variables_of_kubernetes_and_of_scripts_stop_nothing(tiny_model):
    links = {
        "SLUICE_PORT": "tcp://10.0.0.7:1919",
        "SLUICE_PORT_1919_TCP": "tcp://10.0.0.7:1919",
        "SLUICE_PORT_1919_TCP_ADDR": "10.0.0.7",
        "SLUICE_SERVICE_HOST": "10.0.0.7",
        "SLUICE_SERVICE_PORT_HTTP": "1919",
        "SLUICE_LEADER_PORT": "tcp://10.0.0.8:1919",
    }
    others = {"SLUICE_PORTABLE_KERNELS": 1, "SLUICE_URL": "http://elsewhere", "SLUICE_MODELS": "/m"}
    result = run("check", tiny_model, "--device", "cpu", **links, **others)
    assert result.returncode == 0
    assert "SLUICE_MODELS is not a setting of Sluice, and is ignored" in result.stderr
    assert not any(name in result.stderr for name in [*links, "KERNELS", "URL"])
