"""/v1/stats, /v1/cache/status and /v1/cache/rebuild."""

import pytest

from .stage import CHAT, HELLO, Stage, as_dict, read_metrics, wait_for

STATS, STATUS, REBUILD = "/v1/stats", "/v1/cache/status", "/v1/cache/rebuild"
JSON = "Content-Type: application/json"

KV = {"tokens_per_block": 16, "bytes_per_block": 1 << 20, "num_blocks": 10_000}
STATES = {"retention": "CHECKPOINTS", "bytes_per_block": 3000, "num_blocks": 20}
WINDOW = {"retention": "WINDOW", "tokens_per_block": 16, "bytes_per_block": 64, "num_blocks": 50}
GROUPS = [
    group | {"elasticity": {"step_blocks": step}}
    for group, step in [(KV, 8), (STATES, 1), (WINDOW, 2)]
]
USES = [
    {"size": 64, "running": 40, "idle": 3},
    {"size": 7, "running": 2, "idle": 4},
    {"size": 12, "running": 5, "idle": 6},
]
EXPERTS = {"strategy": "MOE_HYBRID", "expert_bytes": 1000, "num_experts": 300}
EXPERTS |= {"pinned": 200, "unpinned": 70, "in_file": 30}
EXPERTS |= {"slots": 90, "min_slots": 16, "max_slots": 200}


def report(stage, groups=GROUPS, experts=EXPERTS, restarts=None, draining=False, **load):
    load = {"pools": USES[: len(groups)], "experts": experts} | load
    stage.announce(restarts, limits={"cache_groups": groups}, load=load, draining=draining)


def settle(stage, **changes):
    """Reports, and returns the stats once the frontend has heard it."""
    report(stage, waiting=77, **changes)
    connection = stage.connect()
    wait_for(lambda: connection.ask(STATS).reply()[1].get("requests", {}).get("waiting") == 77)
    return connection.ask(STATS).reply()[1]


@pytest.fixture
def serving(stage):
    report(stage)
    wait_for(lambda: stage.ask(STATUS).reply()[0] == 200 and pools(stage)["kv"])
    return stage


def pools(stage):
    return stage.ask(STATUS).reply()[1]["pools"]


def rebuild(stage, body):
    return stage.connect().ask(REBUILD, body, JSON)


def next_resize(stage):
    return stage.receive("rank0", "ToRank", "resize")


def error_of(connection):
    status, reply = connection.reply()
    return status, reply["error"]["code"]


def test_stats_derive_rates_and_speeds_from_the_counts(stage):
    counts = {"hits": 600, "fetches": 150, "computed_on_cpu": 50, "bytes_fetched": 1 << 40}
    counts |= {"discarded_steps": 2}
    experts = EXPERTS | counts | {"fetch_seconds": 0.25, "cpu_seconds": 0.5}
    experts |= {"layer_hits": [450, 150], "layer_misses": [20, 180]}
    stage.ask(CHAT, {"messages": HELLO})
    stage.next_generate()
    stats = settle(stage, experts=experts, running=3, preemptions=5)
    assert stats == {
        "ranks": [],
        "host_cache": None,
        "speculation": {"rounds": 0, "drafted": 0, "accepted": 0}
        | dict.fromkeys(["first_acceptance_rate", "tokens_per_round", "mtp", "lookup"]),
        "requests": {"active": 1, "running": 3, "waiting": 77, "preemptions": 5},
        "experts": counts
        | {"strategy": "hybrid", "misses": 200, "hit_rate": 0.75, "cpu_share": 0.25}
        | {"fetch_bytes_per_second": 4000, "cpu_bytes_per_second": 2000}
        | {"layers": [{"hits": 450, "misses": 20}, {"hits": 150, "misses": 180}]},
        "kv": {"used_pages": 40, "total_pages": 64, "page_size": 16},
        "swa": {"used_pages": 5, "total_pages": 12, "page_size": 16},
        "mamba": {"used_slots": 2, "total_slots": 7},
    }


def test_nothing_measured_yet_is_null(stage):
    experts = settle(stage)["experts"]
    nulls = {name for name, value in experts.items() if value is None}
    assert nulls == {"hit_rate", "cpu_share", "fetch_bytes_per_second", "cpu_bytes_per_second"}


def test_status_gives_each_pool_in_its_unit_and_in_bytes(serving):
    _, status = serving.ask(STATUS).reply()
    assert status["state"] == "serving"
    blocks = {"size": 64, "min": 0, "max": 10_000, "step": 8, "running": 40, "idle": 3}
    assert status["pools"]["kv"] == {
        "unit": "tokens",
        "elastic": True,
        **{name: count * 16 for name, count in blocks.items()},
        "bytes": {name: count << 20 for name, count in blocks.items()},
    }
    slots = {"size": 90, "min": 16, "max": 200, "step": 1}
    slots |= {"total": 300, "pinned": 200, "unpinned": 70, "in_file": 30}
    assert status["pools"]["experts"] == {
        "unit": "experts",
        "elastic": True,
        **slots,
        "bytes": {name: count * 1000 for name, count in slots.items()},
    }
    states, window = status["pools"]["states"], status["pools"]["window"]
    assert (states["unit"], states["size"], states["bytes"]["size"]) == ("states", 7, 21_000)
    assert (window["unit"], window["size"], window["bytes"]["size"]) == ("tokens", 192, 768)
    assert status["geometry"] == {
        "num_pages": 64,
        "page_size": 16,
        "num_swa_pages": 12,
        "swa_page_size": 16,
        "num_mamba_slots": 7,
        "moe_cache_size": 90,
    }


def test_a_dense_model_has_one_pool_of_fixed_size(stage):
    stats = settle(stage, groups=[KV], experts=None)
    assert [stats[name] for name in ["experts", "swa", "mamba"]] == [None] * 3
    found = pools(stage)
    kv = found.pop("kv")
    assert (kv["elastic"], kv["min"], kv["max"]) == (False, 160_000, 160_000)
    assert found == {"window": None, "states": None, "experts": None}
    for field, reason in [("kv_cache_tokens", "not elastic"), ("moe_cache_size", "no expert")]:
        status, reply = rebuild(stage, {field: 32}).reply()
        assert (status, reply["error"]["param"]) == (400, field)
        assert reason in reply["error"]["message"]


def test_experts_with_one_possible_size_are_not_elastic(stage):
    settle(stage, experts=EXPERTS | {"min_slots": 90, "max_slots": 90})
    assert pools(stage)["experts"]["elastic"] is False
    assert "not elastic" in rebuild(stage, {"moe_cache_size": 90}).reply()[1]["error"]["message"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"moe_cache_size": 16, "mode": "if_idle", "timeout": 300}, {"expert_slots": 16}),
        ({"moe_cache_rate": 0.25, "num_pages": None}, {"expert_slots": 75}),
        ({"moe_cache_rate": 0.0533333}, {"expert_slots": 16}),
        ({"kv_cache_tokens": 1601}, {"blocks": {"0": 101}}),
        ({"kv_cache_tokens": 0, "automatic": True}, {"blocks": {"0": 0}, "automatic": True}),
        ({"state_cache_size": 20, "window_cache_tokens": 160}, {"blocks": {"1": 20, "2": 10}}),
        (
            {"num_pages": 9, "num_mamba_slots": 8, "num_swa_pages": 7},
            {"blocks": {"0": 9, "1": 8, "2": 7}},
        ),
        ({"automatic": True}, {"automatic": True}),
    ],
)
def test_sizes_reach_the_rank_in_its_units(serving, body, expected):
    rebuild(serving, body)
    assert as_dict(next_resize(serving)) == {"number": "1"} | expected


def test_the_reply_is_the_status_that_confirms_the_resize(serving):
    connections, numbers = [], []
    for slots in [20, 30, 40]:
        connections.append(rebuild(serving, {"moe_cache_size": slots}))
        numbers.append(next_resize(serving).number)
    report(serving, running=1)
    report(serving, resized=numbers[1], experts=EXPERTS | {"slots": 30})
    report(serving, resized=numbers[2], experts=EXPERTS | {"slots": 40})
    replies = [connection.reply()[1] for connection in connections]
    assert [reply["pools"]["experts"]["size"] for reply in replies] == [30, 30, 40]
    assert replies[2] == serving.ask(STATUS).reply()[1] | {"status": "ok"}


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"moe_cache_size": 15}, "from 16 to 200, not 15"),
        ({"moe_cache_size": 201}, "from 16 to 200, not 201"),
        ({"moe_cache_size": "32"}, 'from 16 to 200, not "32"'),
        ({"moe_cache_rate": 0.9}, "from 0.0533333 to 0.666667, which is 16 to 200 of 300 experts"),
        ({"moe_cache_rate": 25}, "from 0 to 1, not 25"),
        ({"moe_cache_size": 32, "kv_cache_tokens": 160_001}, "from 0 to 160000"),
        ({"num_pages": -1}, "from 0 to 10000"),
        ({"state_cache_size": 1.5}, "from 0 to 20"),
        ({"moe_cache_size": 32, "moe_cache_rate": 0.5}, "both set the expert cache"),
        ({"moe_cache_size": 32, "kv": 5}, "`kv` is not a field of this route, which takes moe_"),
        ({"automatic": True, "mode": "drain"}, "if_idle"),
        ({"automatic": True, "timeout": 0}, "from 0.001 to 3600"),
        ({"automatic": False}, "sets nothing"),
        (b"[1]", "must be a JSON object"),
    ],
)
def test_a_bad_request_gives_the_reason_and_changes_nothing(serving, body, complaint):
    status, reply = rebuild(serving, body).reply()
    assert status == 400
    assert complaint in reply["error"]["message"]
    rebuild(serving, {"num_pages": 5})
    assert as_dict(next_resize(serving)) == {"number": "1", "blocks": {"0": 5}}


def test_only_json_is_taken(serving):
    types = ["text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"]
    for headers in [[], *([f"Content-Type: {type_}"] for type_ in types)]:
        connection = serving.connect().ask(REBUILD, {"automatic": True}, *headers)
        assert error_of(connection) == (415, "unsupported_media_type")
    serving.connect().ask(REBUILD, {"num_pages": 5}, "content-type: Application/JSON ; charset=x")
    assert as_dict(next_resize(serving)) == {"number": "1", "blocks": {"0": 5}}


def test_every_route_is_503_until_the_rank_is_ready():
    with Stage() as stage:
        for _ in range(2):
            for connection in [stage.ask(STATS), stage.ask(STATUS), rebuild(stage, {})]:
                assert error_of(connection) == (503, "not_ready")
            settle(stage, restarts={"tokenizer0": 1})
            report(stage, restarts={"scheduler0": 1})
            wait_for(lambda: stage.ask(STATS).reply()[0] == 503)


def test_the_ranks_death_fails_a_resize_and_keeps_it_from_the_next_rank(serving):
    connection = rebuild(serving, {"moe_cache_size": 20})
    next_resize(serving)
    report(serving, restarts={"scheduler0": 1})
    assert error_of(connection) == (503, "worker_unavailable")
    assert as_dict(next_resize(serving)) == {"number": "2", "automatic": True}


def test_a_late_confirmation_does_not_answer_the_next_request(serving):
    connection = rebuild(serving, {"moe_cache_size": 20, "timeout": 0.05})
    assert error_of(connection) == (504, "resize_timeout")
    connection.ask(REBUILD, {"moe_cache_size": 30}, JSON)
    for slots in [20, 30]:
        report(serving, resized=next_resize(serving).number, experts=EXPERTS | {"slots": slots})
    assert connection.reply()[1]["geometry"]["moe_cache_size"] == 30


def test_the_metrics_count_a_resize_that_fails(serving):
    assert error_of(rebuild(serving, {"moe_cache_size": 20, "timeout": 0.05}))[0] == 504
    next_resize(serving)
    connection = rebuild(serving, {"moe_cache_size": 20})
    next_resize(serving)
    report(serving, restarts={"scheduler0": 1})
    assert error_of(connection)[0] == 503
    assert read_metrics(serving.port).items() >= {
        ('sluice_request_errors_total{code="resize_timeout"}', 1),
        ('sluice_request_errors_total{code="worker_unavailable"}', 1),
    }


def test_a_client_may_leave_before_the_confirmation(serving):
    connection = rebuild(serving, {"moe_cache_size": 20, "timeout": 0.2})
    number = next_resize(serving).number
    connection.close()
    assert error_of(rebuild(serving, {"automatic": True, "timeout": 0.3}))[0] == 504
    assert settle(serving, resized=number)["requests"]["active"] == 0


def test_a_drain_waits_for_a_resize(serving):
    connection = rebuild(serving, {"moe_cache_size": 20})
    number = next_resize(serving).number
    report(serving, draining=True)
    report(serving, draining=True, resized=number)
    assert connection.reply()[1]["state"] == "stopping"


def test_numbers_go_on_rising_after_a_restart_of_the_frontend(make_stage):
    numbers = []
    for incarnation in range(3):
        stage = make_stage(incarnation=incarnation)
        settle(stage, resized=max(numbers, default=0))
        for _ in range(2):
            rebuild(stage, {"automatic": True})
            numbers.append(next_resize(stage).number)
    assert numbers == sorted(set(numbers))


def test_further_groups_go_by_their_own_names(stage):
    indexer = GROUPS[0] | {"name": "indexer", "tokens_per_block": 128}
    settle(stage, groups=[indexer, GROUPS[1] | {"name": "state"}, GROUPS[0] | {"name": "kv"}])
    sizes = {name: pool and pool["size"] for name, pool in pools(stage).items()}
    assert sizes == {"kv": 12 * 16, "window": None, "states": 7, "experts": 90, "indexer": 64 * 128}
    assert read_metrics(stage.port)['sluice_cache_blocks{pool="indexer"}'] == 64
    rebuild(stage, {"pools": {"indexer": 1024, "states": 3}, "kv_cache_tokens": 32})
    assert dict(next_resize(stage).blocks) == {0: 8, 1: 3, 2: 2}
    for body in [{"pools": {"absent": 1}}, {"pools": {"kv": 16}, "num_pages": 1}]:
        assert rebuild(stage, body).reply()[1]["error"]["param"].startswith("pools.")
