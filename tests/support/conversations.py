"""Messages, and the checkpoints whose published chat templates the tests render."""

from fixed_output import tool

QWEN3, QWEN35, QWEN36 = "Qwen--Qwen3-4B", "Qwen--Qwen3.5-27B", "Qwen--Qwen3.6-35B-A3B"
QWEN38, GRANITE = "Qwen--Qwen3.8-27B-FP8", "ibm-granite--granite-4.0-h-tiny"
LLAMA, GPT_OSS = "meta-llama--Llama-3.1-8B-Instruct", "openai--gpt-oss-20b"
NEXT, DEEPSEEK = "Qwen--Qwen3-Next-80B-A3B-Instruct", "deepseek-ai--DeepSeek-V4-Flash"
ALL = [QWEN3, NEXT, QWEN35, QWEN36, QWEN38, GRANITE, LLAMA, GPT_OSS]
GEMMA, GLM = "google--gemma-4-26B-A4B-it", "nvidia--GLM-5.3-Flash-NVFP4"
DEEPSEEK_0731, KIMI_K3 = "deepseek-ai--DeepSeek-V4-Flash-0731", "moonshotai--Kimi-K3"
TOOLS = [tool("weather", city={"type": "string"}, days={"type": "array"}), tool("now")]


def say(role, content, **rest):
    return {"role": role, "content": content, **rest}


def call(name, arguments):
    return {"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls, content="", **rest):
    return say("assistant", content, tool_calls=list(calls), **rest)


def random_value(rng, depth=3):
    kind = rng.randrange(5 if depth else 3)
    if kind == 0:
        return rng.choice([None, True, False, 0, -17, 2**60, 1.5, -2e-9, 1e22])
    if kind < 3:
        pieces = [*"a '\"\\\n\x02é😀{}[](),:<", "None", "12", "k:"]
        return "".join(rng.choices(pieces, k=rng.randrange(7)))
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    keys = rng.sample(["a", "b c", "$ref", "/x", "é-1", "7", "a=b", "x[0]"], len(items))
    return items if kind == 3 else dict(zip(keys, items, strict=True))


def result(name):
    return say("tool", f"Result of {name}", tool_call_id=name)
