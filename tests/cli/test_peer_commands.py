"""Commands after those in the guides and issues of llama.cpp, vLLM and FreeToken.

Each starts at the first try, or gets one message that names all there is to change. A small model
of the same family stands in for MODEL, and `<<...>>` marks what the message must name.
"""

import json
import re
import shlex

import pytest
from command import run
from server import Server
from variants import VARIANTS, published_config

KEEP_THINKING = """'{"preserve_thinking": true}'"""
NO_THINKING = """'{"enable_thinking": false, "preserve_thinking": true}'"""
MTP = """'{"method": "mtp", "num_speculative_tokens": 2}'"""
YARN = '{"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}'
DESKTOP = "--port 1919 --moe-backend auto --max-running-requests 4 --host 127.0.0.1"
ORIGINS = "--cors-origins tauri://localhost,http://tauri.localhost,http://localhost:1420"

# fmt: off
LLAMA_CPP = [
    ("qwen3.5-moe", "-m MODEL -ngl 999 -c 65536 -fa on -ctk q8_0 -ctv q8_0 --jinja --temp 0.7 "
     f"--top-p 0.8 --top-k 20 --min-p 0.0 --presence-penalty 1.5 --chat-template-kwargs "
     f"{NO_THINKING} --threads 6 --host 0.0.0.0 --port 8080 --metrics"),
    ("qwen3.5", "-hf MODEL -ngl 99 -c 8192 -fa on -np 1 "
     "--split-mode none --main-gpu 0 --jinja --spec-type draft-mtp --spec-draft-n-max 2"),
    ("qwen3.5-moe", "-m MODEL -ngl 99 --n-cpu-moe 30 --flash-attn on "
     "<<--cache-type-k q4_0>> --cache-type-v q8_0 --ctx-size 32768 -np 1 --no-mmap --jinja "
     "--reasoning-budget 4096 <<--reasoning-budget-message Enough>> --reasoning-format deepseek "
     f"--chat-template-kwargs {KEEP_THINKING}"),
    ("qwen3.5", "--model MODEL --alias coder --n-gpu-layers 999 -c 20000 -n -1 -b 512 -ub 128 "
     "--no-context-shift --temp 0.7 --top-k 50 --repeat-penalty 1.1 <<--repeat-last-n 128>> "
     "--fit on <<--no-fused-gdn>> --ctx-checkpoints 8 --cache-ram 0 --reasoning on --timeout 3000"),
    ("gpt-oss", "-hf MODEL --ctx-size 0 --jinja -ub 2048 -b 2048 -fa"),
    ("gpt-oss", "--device CUDA0 --model MODEL --n-gpu-layers 99 --ctx-size 16384 --cont-batching "
     "--batch-size 2048 --ubatch-size 512 --no-mmap --split-mode layer --reasoning-format none"),
    ("gemma4", "--model MODEL --ctx-size 40960 --jinja "
     "--split-mode tensor --gpu-layers 200 --cache-ram 98304 --parallel 3 "
     "<<--mmproj mmproj.gguf>> --model-draft mtp.gguf --spec-type draft-mtp "
     "--gpu-layers-draft 200"),
    ("qwen3-wide-heads", "-m MODEL -ngl 99 -np 8 -c 131072 --rope-scaling yarn --rope-scale 4 "
     "--yarn-orig-ctx 32768 --no-kv-unified -fa on -cb --jinja --sleep-idle-seconds 300"),
]
VLLM = [
    ("qwen3.5-moe", "MODEL --tensor-parallel-size 3 --max-model-len 262144 --reasoning-parser "
     f"qwen3 --speculative-config {MTP}"),
    ("qwen3.5", "MODEL --max-model-len 262144 --reasoning-parser qwen3 "
     f"--max-cudagraph-capture-size 64 --default-chat-template-kwargs {NO_THINKING}"),
    ("qwen3.5-moe", "MODEL --tensor-parallel-size 1 --trust-remote-code --kv-cache-dtype fp8 "
     "--attention-backend flashinfer --moe-backend marlin --gpu-memory-utilization 0.92 "
     "--max-num-batched-tokens 8192 --enable-chunked-prefill --async-scheduling"),
    ("qwen3.5", "MODEL --served-model-name qwen3.6 --max-num-seqs 1 --enable-prefix-caching "
     "--load-format fastsafetensors --tool-call-parser qwen3_xml --enable-auto-tool-choice "
     """--compilation-config '{"cudagraph_mode": "PIECEWISE"}' --enable-flashinfer-autotune """
     "<<--kv-cache-dtype nvfp4>>"),
    ("qwen3.5", "MODEL --pipeline-parallel-size 3 --enable-prompt-tokens-details "
     f"--mamba-cache-mode align --speculative-config {MTP} <<--generation-config vllm>>"),
    ("qwen3.5-moe", "MODEL --trust-remote-code --max-model-len 180000 --max-num-seqs 1 "
     "--tensor-parallel-size 1 --pipeline-parallel-size 4 --enable-auto-tool-choice "
     "--tool-call-parser hermes --tokenizer-mode auto --gpu-memory-utilization 0.89 "
     "--no-enable-chunked-prefill"),
    ("qwen3-wide-heads", f"MODEL --rope-scaling '{YARN}' --max-model-len 131072"),
    ("gpt-oss", "MODEL --max-model-len 8192 --pipeline-parallel-size 2 "
     "--distributed-executor-backend ray --max-model-len=32768 --tool-call-parser=openai "
     "--enable-auto-tool-choice --async-scheduling --served-model-name gpt-oss-120b"),
    ("gemma4", "MODEL --load-format fastsafetensors --gpu-memory-utilization 0.8 "
     "--tool-call-parser gemma4 --enable-auto-tool-choice --reasoning-parser gemma4 "
     """--default-chat-template-kwargs '{"enable_thinking": true}'"""),
]
FREETOKEN = [
    ("qwen3.5-moe", "--model MODEL"),
    ("gemma4", f"--model MODEL {DESKTOP} --memory-ratio 0.85 {ORIGINS}"),
    ("qwen3.5-moe", f"--model MODEL {DESKTOP} {ORIGINS} <<--gpu GPU-0a1b2c3d>>"),
    ("nemotron-h", "--model MODEL --max-running-requests 1 --max-seq-len-override 131072 "
     "--num-tokens 131072 --attention-backend triton --moe-backend offload "
     "<<--kv-cache-dtype q8_0>> <<--kv-grow-step-tokens 65536>>"),
    ("gpt-oss", "--model-path MODEL --moe-strategy offload --moe-cache-auto "
     "--kv-reserve-tokens 50000 --kv-cache-dtype fp8 --max-prefill-length 4096"),
]
# fmt: on
MARKED = re.compile(r"<<(\S+?)(?: .*?)?>>")
HERE = "--dummy-weight --device cpu --cpu-threads 1 --host 127.0.0.1 --port 0"


@pytest.mark.parametrize(("family", "command"), LLAMA_CPP + VLLM + FREETOKEN, ids=lambda x: x[:24])
def test_it_starts_at_once_or_after_one_message(tmp_path, family, command):
    config = published_config(VARIANTS[family])
    config.get("text_config", config)["max_position_embeddings"] = 262144
    (tmp_path / "config.json").write_text(json.dumps(config))

    def words(text):
        return shlex.split(f"{text} {HERE}".replace("MODEL", str(tmp_path)))

    if to_change := MARKED.findall(command):
        result = run("serve", *words(re.sub("<<|>>", "", command)), timeout=60)
        named = [line.split()[0].removesuffix(":") for line in result.stderr.splitlines()[:-1]]
        assert result.returncode == 2 and sorted(named) == sorted(to_change)
        command = MARKED.sub("", command)
    with Server(None, *words(command if "MODEL" in command else f"MODEL {command}")) as server:
        body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
        status, reply = server.request("/v1/chat/completions", body)
        assert status == 200 and reply["usage"]["completion_tokens"] > 0
