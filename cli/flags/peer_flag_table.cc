// What the flags of FreeToken, `vllm serve` and llama-server come to here. A flag is ignored only
// if the replies and the clients that can get them stay as its author meant.
#include <array>

#include "cli/flags/peer_flags.h"

namespace sluice {
namespace {

using enum PeerFlag::Takes;
using enum PeerFlag::Verdict;

constexpr std::string_view kDefault;
constexpr std::string_view kAlwaysSo = "Sluice always works that way";
constexpr std::string_view kKernels = "Sluice has its own kernels, built ahead of time";
constexpr std::string_view kOwnImages =
    "Sluice takes images only, within --max-images and --image-max-tokens";
constexpr std::string_view kPoolsSizeThemselves = "the memory pools size themselves";
constexpr std::string_view kOwnScheduler = "it tunes a scheduler that Sluice does not have";
constexpr std::string_view kOwnExperts = "Sluice places experts by what it measures while serving";
constexpr std::string_view kOwnLoader = "Sluice has one way to load weights";
constexpr std::string_view kOwnLog = "Sluice logs a line for each request, and has /metrics";
constexpr std::string_view kOwnProcesses = "Sluice starts and connects its own processes";
constexpr std::string_view kNoSuchRoute = "Sluice does not have the routes that it is for";
constexpr std::string_view kNoLora = "Sluice has no LoRA; merge the adapter into the weights";
constexpr std::string_view kNoPlugins = "Sluice runs no Python and no plugins";
constexpr std::string_view kNoReplicas =
    "Sluice has --tp-size and --pp-size; for more, run replicas behind a load balancer";
constexpr std::string_view kEditFolder = "put those files into a copy of the model's folder";
constexpr std::string_view kSampling =
    "Sluice samples with --temp, --top-p, --top-k, --min-p and three penalties; leave it out";
constexpr std::string_view kNoPrefixCache = "--disable-prefix-caching";
constexpr std::string_view kZero = "0|0.|0.0|0.00";
constexpr std::string_view kUnity = "1|1.|1.0|1.00";
constexpr std::string_view kThinking =
    "set the template's variables with --chat-template-kwargs, or a --reasoning-budget";
constexpr std::string_view kOverride = "set the keys of config.json with --hf-overrides";
constexpr std::string_view kSafetensors = "Sluice reads safetensors and GGUF";
constexpr std::string_view kPlacement = "Sluice plans what goes on the GPU, within --gpu-memory";
constexpr std::string_view kSpeculation = "Sluice drafts with the MTP layer and by lookup";
constexpr std::string_view kDrafter =
    "--speculative-config.method -sc.method --spec-method --spec-type";
constexpr std::string_view kDraftCount =
    "--speculative-config.num-speculative-tokens -sc.num-speculative-tokens --spec-tokens "
    "--draft --draft-n --draft-max --spec-draft-n-max";

// clang-format off
constexpr auto kPeerFlags = std::to_array<PeerFlag>({
    // Other names for our flags.
    {"--max-seq-len-override", kOne, "*", kMeans, "--max-model-len={}"},
    {"--max-extend-length", kOne, "*", kMeans, "--max-prefill-length={}"},
    {"--num-tokens", kOne, "*", kMeans, "--kv-cache-tokens={}"},
    {"--num-tokenizer --tokenizer-count --moe-cpu-threads", kOne, "0", kMeans, kDefault},
    {"--tokenizer-count", kOne, "*", kMeans, "--num-tokenizer={}"},
    {"--max-model-len", kOne, "-1|auto", kMeans, kDefault},
    {"--device-memory-utilization", kOne, "*", kMeans, "--memory-ratio={}"},
    {"--device-ids", kOne, "*", kMeans, "--gpu={}"},
    {"--shutdown-timeout", kOne, "*", kMeans, "--drain-timeout={}"},
    {"--sse-keep-alive-interval", kOne, "0", kIgnored, "a quiet stream always gets comments"},
    {"--sse-keep-alive-interval", kOne, "*", kMeans, "--keep-alive-interval={}"},
    {"--max-num-queued-reqs", kOne, "*", kMeans, "--max-open-requests={}"},
    {"-tp", kOne, "*", kMeans, "--tp-size={}"},
    {"-pp", kOne, "*", kMeans, "--pp-size={}"},
    {"-n", kOne, "[1-9]|1[0-6]", kMeans, "--nnodes={}"},  // More is llama.cpp's count of tokens.
    {"-r", kOne, "[0-9]|1[0-5]", kMeans, "--node-rank={}"},
    {"-ep", kNothing, "*", kMeans, "--enable-expert-parallel"},
    {"--no-enable-expert-parallel", kNothing, "*", kMeans, "--enable-expert-parallel=false"},
    {"--no-enforce-eager", kNothing, "*", kMeans, "--enforce-eager=false"},
    {"--disable-cuda-graph -O0", kNothing, "*", kMeans, "--enforce-eager"},
    {"--cuda-graph-max-bs --graph --max-cudagraph-capture-size -O --optimization-level", kOne, "0",
     kMeans, "--enforce-eager"},
    {"--compilation-config.cudagraph-mode -cc.cudagraph-mode", kOne, "NONE|none|0", kMeans,
     "--enforce-eager"},
    {"--compilation-config -cc", kOne, R"(*"cudagraph_mode":"NONE"*|*"cudagraph_mode": "NONE"*)",
     kMeans, "--enforce-eager"},
    {kDrafter, kOne, "none", kMeans, "--speculation=off"},
    {kDrafter, kOne, "*mtp*", kMeans, kDefault},
    {kDrafter, kOne, "ngram*|suffix", kMeans, "--speculation=lookup"},
    {kDraftCount, kOne, "0", kMeans, "--speculation=off"},
    {kDraftCount, kOne, "[1-9]|1[0-5]", kMeans, "--draft-tokens={}"},
    {kDraftCount, kOne, "*", kIgnored, "Sluice chooses the drafts of each round, up to 15"},
    {"--speculative-config.* -sc.* --spec-*", kOne, "*", kIgnored, kSpeculation},
    {"--speculative-config -sc", kOne, "*", kMembers, "each of its members, as --flag.member"},
    {"--master-addr", kOne, "*", kMeans, "--dist-init-addr={}:29501"},
    {"--master-port", kOne, "29501", kMeans, kDefault},
    {"--master-port", kOne, "*", kRefused, "give host and port as --dist-init-addr HOST:PORT"},
    {"--api-key", kSeveral, "*", kMeans, "--api-key={}"},
    {"--allowed-origins", kOne, "*", kMeans, "--cors-origins={}"},
    {"--served-model-name", kSeveral, "*\n*", kMeans, "--model-alias={}"},
    {"--load-format", kOne, "dummy", kMeans, "--dummy-weight"},
    {"--tool-call-parser --reasoning-parser", kOne, "auto", kMeans, kDefault},
    {"--tool-call-parser", kOne, "qwen|qwen25", kMeans, "--tool-call-parser=hermes"},
    {"--tool-call-parser", kOne, "llama3", kMeans, "--tool-call-parser=llama3_json"},
    {"--tool-call-parser", kOne, "gpt[-_]oss", kMeans, "--tool-call-parser=openai"},
    {"--reasoning-parser", kOne, "gpt_oss", kMeans, "--reasoning-parser=openai_gptoss"},
    {"--tool-call-parser", kOne, "deepseekv4", kMeans, "--tool-call-parser=deepseek_v4"},
    {"--tool-call-parser", kOne, "glm", kMeans, "--tool-call-parser=glm47"},
    {"--reasoning-parser", kOne, "deepseek-v4", kMeans, "--reasoning-parser=deepseek_v4"},
    {"--reasoning-parser", kOne, "off", kMeans, "--reasoning-parser=none"},
    {"--moe-backend", kOne, "*triton*|*cutlass*|flashinfer*|marlin|deep_gemm*|aiter*", kIgnored,
     kKernels},
    {"--config", kOne, "*.yaml|*.yml", kRefused, "write its `key: value` lines as TOML"},

    // Defaults for requests.
    {"--temperature --override-generation-config.temperature", kOne, "*", kMeans, "--temp={}"},
    {"--top-k --override-generation-config.top-k", kOne, "-1", kMeans, "--top-k=0"},
    {"--override-generation-config.top-k", kOne, "*", kMeans, "--top-k={}"},
    {"--override-generation-config.top-p", kOne, "*", kMeans, "--top-p={}"},
    {"--override-generation-config.min-p", kOne, "*", kMeans, "--min-p={}"},
    {"--repeat-penalty --override-generation-config.repetition-penalty", kOne, "*", kMeans,
     "--repetition-penalty={}"},
    {"--override-generation-config.presence-penalty", kOne, "*", kMeans, "--presence-penalty={}"},
    {"--override-generation-config.frequency-penalty", kOne, "*", kMeans, "--frequency-penalty={}"},
    {"--override-generation-config.*", kOne, "*", kRefused, kSampling},
    {"--override-generation-config", kOne, "*", kMembers, "each of its members, as --flag.member"},
    {"-rea --reasoning", kOnOffOrNothing, "off|0", kMeans,
     R"(--chat-template-kwargs={"enable_thinking":false})"},
    {"-rea --reasoning", kOnOffOrNothing, "on|1|", kMeans,
     R"(--chat-template-kwargs={"enable_thinking":true})"},

    // Values that ask for nothing.
    {"--typical --typical-p --rope-freq-scale", kOne, kUnity, kMeans, kDefault},
    {"--dry-multiplier --xtc-probability --mirostat --dynatemp-range", kOne, kZero, kMeans,
     kDefault},
    {"--repeat-last-n --top-nsigma --top-n-sigma", kOne, "-1|-1.0", kMeans, kDefault},
    {"--yarn-orig-ctx", kOne, "0", kMeans, kDefault},
    {"--dry-[!m]* --xtc-threshold --mirostat-* --dynatemp-exp", kOne, "*", kIgnored,
     "the sampler that it tunes is off"},

    // llama.cpp's names for our flags.
    {"-m -hf -hfr --hf-repo", kOne, "*", kMeans, "--model={}"},
    {"-a --alias", kOne, "*,*", kMeans, "--model-alias={}"},
    {"-a --alias", kOne, "*", kMeans, "--served-model-name={}"},
    {"-c --ctx-size", kOne, "0", kMeans, kDefault},
    {"-c --ctx-size --kv-unified-per-slot", kOne, "*", kMeans, "--max-model-len={}"},
    {"-t --threads -np --parallel -n --predict --n-predict --reasoning-budget", kOne, "-1", kMeans,
     kDefault},
    {"-t --threads", kOne, "*", kMeans, "--cpu-threads={}"},
    {"-np --parallel", kOne, "*", kMeans, "--max-running-requests={}"},
    {"-b --batch-size", kOne, "*", kMeans, "--max-prefill-length={}"},
    {"-to --timeout", kOne, "*", kMeans, "--idle-timeout={}"},
    {"-mg --main-gpu", kOne, "*", kMeans, "--gpu={}"},
    {"-ngl --gpu-layers --n-gpu-layers", kOne, "0", kMeans, "--device=cpu"},
    {"-dev --device", kOne, "none", kMeans, "--device=cpu"},
    {"-dev --device", kOne, "CUDA0", kMeans, "--device=cuda"},
    {"-dev", kOne, "*", kRefused, "choose GPUs with --gpu"},
    {"-cmoe --cpu-moe", kNothing, "*", kMeans, "--moe-strategy=cpu"},
    {"--reasoning-format", kOne, "none", kMeans, "--reasoning-parser=none"},

    // The rest of llama.cpp's own.
    {"-ngl --gpu-layers --n-gpu-layers -ncmoe --n-cpu-moe -ncffn --n-cpu-ffn -ot --override-tensor "
     "--moe-cache-mib -fitt --fit-target -fitc --fit-ctx", kOne, "*", kIgnored, kPlacement},
    {"-fit --fit", kOnOffOrNothing, "*", kIgnored, kPlacement},
    {"-kvo -nkvo --kv-offload --op-offload --no-host", kNothing, "*", kIgnored, kPlacement},
    {"-sm", kOne, "*", kMeans, "--split-mode={}"},
    {"-ts", kOne, "*", kMeans, "--tensor-split={}"},
    {"--rpc", kOne, "*", kRefused, "Sluice joins hosts with --nnodes"},
    {"-fa --flash-attn", kOnOffOrNothing, "*", kIgnored, kKernels},
    {"-ctk -ctv --cache-type-[kv]", kOne, "f16|bf16", kIgnored, "--kv-cache-dtype decides"},
    {"-ctk -ctv --cache-type-[kv]", kOne, "q8_0", kNearly, "--kv-cache-dtype=fp8"},
    {"-ctk -ctv --cache-type-[kv]", kOne, "*", kRefused,
     "the smaller KV cache here is --kv-cache-dtype fp8"},
    {"--no-jinja", kNothing, "*", kRefused, "a Jinja template always applies; leave it out"},
    {"--no-cache-prompt", kNothing, "*", kMeans, kNoPrefixCache},
    {"--context-shift", kNothing, "*", kRefused,
     "a reply ends when the context is full; leave it out"},
    {"--no-ui --no-webui", kNothing, "*", kIgnored, "the web console is always at /"},
    {"--jinja -cb --cont-batching -kvu --kv-unified --cache-prompt --metrics --warmup --ui --webui",
     kNothing, "*", kIgnored, kAlwaysSo},
    {"--reasoning-format", kOne, "auto|deepseek", kIgnored, kAlwaysSo},
    {"-rea --reasoning", kOnOffOrNothing, "auto", kIgnored, kAlwaysSo},
    {"-rea --reasoning", kOnOffOrNothing, "*", kRefused, "it takes on, off or auto"},
    {"--reasoning-effort --reasoning-budget-* --reasoning-format", kOne, "*", kRefused, kThinking},
    {"--repeat-last-n", kOne, "*", kRefused, "the penalty covers the whole context; leave it out"},
    {"--typical --typical-p --dry-* --xtc-* --mirostat --dynatemp-* --top-nsigma --top-n-sigma "
     "--samplers -l --logit-bias", kOne, "*", kRefused, kSampling},
    {"-r --reverse-prompt --grammar --grammar-file -j -jf --json-schema*", kOne, "*", kRefused,
     "constrain or stop a reply in its request"},
    {"--rope-freq-* --yarn-[!o]* --override-kv", kOne, "*", kRefused, kOverride},
    {"-hff --hf-file", kOne, "*", kRefused, "name the file after a colon, as in OWNER/NAME:FILE"},
    {"-mu --model-url -dr --docker-repo", kOne, "*", kRefused, "download the file, and name that"},
    {"--models-*", kOne, "*", kRefused, "list the models in a --config file, as [[models]]"},
    {"--lora --control-vector*", kOne, "*", kRefused, kNoLora},
    {"--embedding --embeddings --rerank --reranking", kNothing, "*", kRefused,
     "Sluice only generates text"},
    {"--offline", kNothing, "*", kRefused, "set HF_HUB_OFFLINE=1"},
    {"--mlock --mmap --repack --check-tensors", kNothing, "*", kIgnored, kOwnLoader},
    {"-lm --load-mode", kOne, "*", kIgnored, kOwnLoader},
    {"--no-mmproj --language-model-only", kNothing, "*", kMeans, "--text-model-only"},
    {"--swa-full", kNothing, "*", kIgnored, kPoolsSizeThemselves},
    {"-cram --cache-ram --cache-reuse -ctxcp --ctx-checkpoints --swa-checkpoints -dt "
     "--defrag-thold", kOne, "*", kIgnored, kPoolsSizeThemselves},
    {"-ub -tb --threads-batch --threads-http --poll --prio --numa --keep", kOne, "*", kIgnored,
     kOwnScheduler},
    {"-md --model-draft --draft-[!t]* -ngld --gpu-layers-draft", kOne, "*", kIgnored, kSpeculation},
    {"--slots --props", kNothing, "*", kIgnored, kNoSuchRoute},
    {"--slot-save-path", kOne, "*", kIgnored, kNoSuchRoute},
    {"-v --verbose --log-verbose --log-disable --log-prefix --log-timestamps --perf", kNothing, "*",
     kIgnored, kOwnLog},
    {"-lv --verbosity --log-verbosity", kOne, "*", kIgnored, kOwnLog},
    {"--log-colors", kOnOffOrNothing, "*", kIgnored, kOwnLog},
    {"--log-file", kOne, "*", kRefused, "the log goes to standard error; redirect that"},

    // The model and its files.
    {"--trust-remote-code", kNothing, "*", kIgnored, "Sluice runs no code from a model's folder"},
    {"--dtype", kOne, "auto|bfloat16", kIgnored, kAlwaysSo},
    {"--dtype", kOne, "half|float16", kIgnored, "activations have 16 bits as BF16, not FP16"},
    {"--dtype", kOne, "*", kRefused, "activations are BF16"},
    {"--mamba-cache-dtype --mamba-ssm-cache-dtype", kOne, "*", kIgnored, "recurrent state is FP32"},
    {"--quantization -q", kOne, "bitsandbytes|gguf", kRefused, "Sluice does not read that format"},
    {"--quantization -q", kOne, "*", kIgnored, "weights stay in the checkpoint's own format"},
    {"--quantization-config", kOne, "*", kRefused, "Sluice does not quantise while it loads"},
    {"--load-format", kOne, "auto|*safetensors|runai_streamer", kIgnored, kOwnLoader},
    {"--load-format", kOne, "*", kRefused, kSafetensors},
    {"--config-format --tokenizer-mode", kOne, "auto|hf|slow", kIgnored, kAlwaysSo},
    {"--tokenizer-mode", kOne, "deepseek_v4|kimi_k3", kIgnored, kAlwaysSo},
    {"--config-format --tokenizer-mode", kOne, "*", kRefused,
     "Sluice reads config.json and tokenizer.json"},
    {"--hf-config-path --rope-theta", kOne, "*", kRefused, kOverride},
    {"--disable-sliding-window", kNothing, "*", kRefused, "the model's windows always apply"},
    {"--generation-config", kOne, "auto", kIgnored, kAlwaysSo},
    {"--sampling-defaults", kOne, "model", kIgnored, kAlwaysSo},
    {"--generation-config --sampling-defaults", kOne, "*", kRefused,
     "override the model's defaults one by one, as with --temp 1 --top-p 1 --top-k 0"},
    {"--tokenizer --tokenizer-revision", kOne, "*", kRefused, kEditFolder},
    {"--reasoning-effort-map --reasoning-config", kOne, "*", kRefused, kThinking},
    {"--model-source", kOne, "huggingface", kIgnored, kAlwaysSo},
    {"--model-source", kOne, "*", kRefused, "HF_ENDPOINT names a mirror of the Hugging Face hub"},
    {"--download-dir", kOne, "*", kRefused, "set HF_HUB_CACHE"},
    {"--hf-token -hft", kSeveral, "*", kRefused, "set HF_TOKEN"},
    {"--runner --task", kOne, "auto|generate", kIgnored, kAlwaysSo},
    {"--convert", kOne, "auto|none", kIgnored, kAlwaysSo},
    {"--runner --task --convert --pooler-config --diffusion-config -dc", kOne, "*", kRefused,
     "Sluice only generates text, token by token"},
    {"--expert-load --safetensors-* --model-loader-extra-config --pt-load-map-location "
     "--max-parallel-loading-workers --code-revision --model-impl", kOne, "*", kIgnored,
     kOwnLoader},
    {"--ignore-patterns", kSeveral, "*", kIgnored, "Sluice downloads only the files that it needs"},
    {"--use-tqdm-on-load --shuffle-safetensors-files --allow-deprecated-quantization "
     "--enable-ep-weight-filter", kNothing, "*", kIgnored, kOwnLoader},
    {"--enable-lora --fully-sharded-loras --enable-*-lora* --specialize-active-lora "
     "--enable-lora-*", kNothing, "*", kRefused, kNoLora},
    {"--lora-* --max-*lora* --default-mm-loras", kSeveral, "*", kRefused, kNoLora},
    {"--*-plugin --*-cls --logits-processors --middleware --model-class-overrides --tool-server",
     kSeveral, "*", kRefused, kNoPlugins},

    // Images, audio and video.
    {"--allowed-media-domains", kSeveral, "*", kMeans, "--allowed-media-domains={}"},
    {"--skip-mm-profiling --disable-chunked-mm-input --interleave-mm-strings "
     "--mm-device-do-normalize --trust-request-mm-kwargs", kNothing, "*", kIgnored, kOwnImages},
    {"--mm-encoder-only --enable-mm-embeds --enable-prompt-embeds", kNothing, "*", kRefused,
     "Sluice neither takes nor gives embeddings"},
    {"-mm", kOne, "*", kMeans, "--mmproj={}"},
    {"--mm-disable", kSeveral, "*vision*|*image*", kMeans, "--text-model-only"},
    {"--mm-disable", kSeveral, "*", kIgnored, kOwnImages},
    {"--limit-mm-per-prompt", kOne, R"(*"image":0*|*"image": 0*|*image=0*)", kMeans,
     "--text-model-only"},
    {"--mm-* --image-min-tokens --video-pruning-* --limit-mm-per-prompt --media-io-kwargs "
     "--encoder-cache-size", kOne, "*", kIgnored, kOwnImages},

    // The API.
    {"--enable-auto-tool-choice --enable-cache-report --enable-prompt-tokens-details "
     "--enable-request-id-headers --exclude-tools-when-tool-choice-none", kNothing, "*", kIgnored,
     kAlwaysSo},
    {"--response-role", kOne, "assistant", kIgnored, kAlwaysSo},
    {"--logprobs-mode", kOne, "raw_logprobs", kIgnored, kAlwaysSo},
    {"--max-logprobs", kOne, "?|1?|20", kIgnored, "a request may always ask for up to 20"},
    {"--max-logprobs", kOne, "*", kRefused, "a request may ask for up to 20"},
    {"--max-output-tokens -n --predict --n-predict", kOne, "*", kRefused,
     "a reply with no max_tokens may fill the context, which --max-model-len limits"},
    {"--seed -s", kOne, "*", kIgnored, "a request that must repeat gives its own seed"},
    {"--response-role --logprobs-mode --masked-token-ids --watermark-config", kSeveral, "*",
     kRefused, "Sluice cannot change its replies that way"},
    {"--return-tokens-as-token-ids --return-sampling-mask --enable-return-routed-experts "
     "--enable-force-include-usage --skip-tokenizer-init --tokens-only "
     "--trust-request-chat-template", kNothing, "*", kRefused,
     "Sluice cannot change its requests and replies that way"},
    {"--chat-template-content-format --anthropic-* --tool-strict-level --fingerprint-* "
     "--max-tokenize-tokens --stream-interval", kOne, "*", kIgnored,
     "Sluice has one way to do that"},
    {"--structured-outputs-config --guided-decoding-backend", kOne, "*", kIgnored,
     "structured output has one back end"},
    {"--ssl-*", kOne, "*", kRefused, "Sluice has no TLS; put a proxy in front of it"},
    {"--enable-ssl-refresh", kNothing, "*", kRefused, "Sluice has no TLS"},
    {"--uds --grpc-port --root-path --api-prefix", kOne, "*", kRefused,
     "Sluice serves HTTP at the root of --host and --port"},
    {"--grpc --enable-scale-out", kNothing, "*", kRefused, kNoSuchRoute},
    {"--allowed-methods --allowed-headers", kOne, "*", kIgnored, "--cors-origins alone decides"},
    {"--allow-credentials", kNothing, "*", kIgnored, "--cors-origins alone decides"},
    {"--h11-*", kOne, "*", kIgnored, "the limit on a request is --max-body-bytes"},
    {"--disable-fastapi-docs --enable-offline-docs --enable-tokenizer-info-endpoint "
     "--enable-server-load-tracking --enable-sleep-mode --sleep-mode-offload-cudagraph", kNothing,
     "*", kIgnored, kNoSuchRoute},
    {"--sleep-idle-seconds", kOne, "-1", kMeans, "--sleep-idle-seconds=0"},
    {"--sleep-[!i]*", kSeveral, "*", kIgnored, kNoSuchRoute},

    // Caches, memory and scheduling.
    {"--enable-prefix-caching --enable-chunked-prefill --async-scheduling --moe-cache-auto "
     "--enable-special-token-ckpt --moe-prefill-hit-d2d --enable-extensible-kv-cache "
     "--enable-mamba-shared-prefix-checkpoint", kNothing, "*", kIgnored, kAlwaysSo},
    {"--no-enable-prefix-caching", kNothing, "*", kMeans, kNoPrefixCache},
    {"--cache-type", kOne, "naive", kMeans, kNoPrefixCache},
    {"--cache-type --prefix-* --mamba-cache-mode", kOne, "*", kIgnored,
     "Sluice has one kind of prefix cache"},
    {"--page-size --block-size --mamba-block-size", kOne, "*", kIgnored, "a page is 16 tokens"},
    {"--num-pages --num-gpu-blocks-override --kv-cache-memory --kv-cache-memory-bytes", kOne, "*",
     kRefused, "give the cache's size in tokens, with --kv-cache-tokens"},
    {"--kv-cache-dtype-skip-layers", kSeveral, "*", kRefused, "all layers share --kv-cache-dtype"},
    {"--moe-cache-mem", kOne, "*", kRefused,
     "limit the experts with --moe-cache-size, or all memory with --gpu-memory"},
    {"--kv-reserve-tokens --swap-space --watermark --kv-offloading-* --embed-weights --ple-backend",
     kOne, "*", kIgnored, kPoolsSizeThemselves},
    {"--disable-hybrid-kv-cache-manager --enable-cumem-allocator", kNothing, "*", kIgnored,
     kPoolsSizeThemselves},
    {"--cpu-offload-* --offload-*", kSeveral, "*", kIgnored,
     "experts that do not fit move to the host by themselves"},
    {"--moe-cache-scope --moe-cache-split --moe-cache-policy --moe-cpu-layers "
     "--moe-hybrid-max-fetch --moe-locked-* --eplb-config --expert-placement-strategy", kOne, "*",
     kIgnored, kOwnExperts},
    {"--disable-moe-prefill-overlap --enable-eplb", kNothing, "*", kIgnored, kOwnExperts},
    {"--scheduling-policy", kOne, "priority", kMeans, kDefault},
    {"--scheduling-policy --long-prefill-token-threshold --max-num-scheduled-tokens "
     "--max-num-active-seqs --max-num-queued-tokens --max-*-partial-prefills --num-scheduler-steps "
     "--prefill-schedule-interval --cache-aware-admission-* --async-scheduling-depth "
     "--performance-mode --ubatch-size --dbo-*", kOne, "*", kIgnored, kOwnScheduler},
    {"--scheduler-reserve-full-isl --long-prefill-token-threshold-adaptive --enable-dbo", kNothing,
     "*", kIgnored, kOwnScheduler},

    // Processes.
    {"--data-parallel-size -dp --data-parallel-size-local -dpl --*-context-parallel-size -dcp -pcp",
     kOne, "1", kMeans, kDefault},
    {"--data-parallel-*-lb -dp[hem] --enable-elastic-ep", kNothing, "*", kRefused,
     kNoReplicas},
    {"--data-parallel-* -dp -dp? --*-context-parallel-size -dcp -pcp "
     "--kv-transfer-config --ec-*-config --weight-transfer-config", kOne, "*", kRefused,
     kNoReplicas},
    {"--headless", kNothing, "*", kIgnored, "a node with --node-rank above 0 opens no HTTP port"},
    {"--disable-pynccl --disable-custom-all-reduce --numa-bind --enable-fault-tolerance "
     "--disable-frontend-multiprocessing", kNothing, "*", kIgnored, kOwnProcesses},
    {"--distributed-* --cpu-distributed-timeout-seconds --api-server-count -asc --numa-bind-* "
     "--renderer-num-workers --fault-tolerance-config --watchdog-config", kSeveral, "*", kIgnored,
     kOwnProcesses},

    // Logs and metrics.
    {"--disable-log-* --enable-log-* --disable-uvicorn-access-log --log-error-stack "
     "--moe-collect-stats --*-metrics --aggregate-engine-logging --jit-monitor-verbose "
     "--enable-logging-iteration-details --enable-layerwise-nvtx-tracing", kNothing, "*", kIgnored,
     kOwnLog},
    {"--log-level --uvicorn-log-level --logging-config --max-log-len --decode-log-interval "
     "--disable-access-log-for-endpoints --show-hidden-metrics-for-version --jit-monitor-mode "
     "--kv-cache-metrics-sample --custom-histogram-buckets --profiler-config", kOne, "*", kIgnored,
     kOwnLog},
    {"--otlp-traces-endpoint --collect-detailed-traces --kv-events-config", kOne, "*", kRefused,
     "Sluice sends no traces or events; scrape /metrics"},

    // Kernels and graphs.
    {"-O?* --enable-flashinfer-autotune --disable-cascade-attn --monokernel "
     "--use-fp64-gumbel --use-replayssm --kv-sharing-fast-prefill --swa-bounded-replay "
     "--enable-mamba-cache-stochastic-rounding", kNothing, "*", kIgnored, kKernels},
    {"--cudagraph-capture-sizes --cuda-graph-sizes", kSeveral, "*", kIgnored, kKernels},
    {"--attention-backend --attn --quant-backend --nvfp4-backend --linear-backend --mamba-backend "
     "--*-prefill-backend --*-decode-backend --all2all-backend --sparse-indexer-topk-backend "
     "--cuda-graph-max-bs --graph --max-cudagraph-capture-size --max-seq-len-to-capture "
     "--compilation-config -cc -O --optimization-level --attention-config -ac --kernel-config "
     "--ir-op-priority --mamba-ssu-algorithm --mamba-cache-philox-rounds --swa-decoder-replay "
     "--additional-config", kOne, "*", kIgnored, kKernels},
});
// clang-format on

}  // namespace

std::span<const PeerFlag> PeerFlags() { return kPeerFlags; }

}  // namespace sluice
