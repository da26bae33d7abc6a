import json
import subprocess
import sys

from server import ROOT


def test_the_benchmark_streams_tokens_to_its_clients(agent_model):
    flags = ["--connections", "8", "--seconds", "1"]
    script = ROOT / "tools" / "bench" / "stream_bench.py"
    result = json.loads(subprocess.check_output([sys.executable, script, agent_model, *flags]))
    assert result["connections"] == 8 and result["tokens_per_second"] > 0
