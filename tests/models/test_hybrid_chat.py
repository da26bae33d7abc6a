"""However a chat goes on, a hybrid recomputes at most a page before the message that changed."""

import os
import random
import string

import pytest
from layouts import MULTIMODAL, write_in_layout
from oracle import Oracle
from random_checkpoint import random_model
from replies import PAGE_TOKENS, ask, chat, serve
from tiny_llama import IM_START
from variants import VARIANTS, published_config

pytestmark = [pytest.mark.usefixtures("cpu_only"), pytest.mark.xdist_group("hybrid-chat")]

# Like Qwen's, it keeps only the reasoning since the last user message.
TEMPLATE = """
{%- set ns = namespace(last=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set ns.last = loop.index0 %}{% endif %}
{%- endfor %}
{%- for m in messages %}
  {{- '<|im_start|>' + m.role + '\\n' }}
  {%- if m.role == 'assistant' and (preserve_thinking or loop.index0 > ns.last) %}
    {{- '<think>\\n' + m.reasoning_content + '\\n</think>\\n\\n' }}
  {%- endif %}
  {{- m.content + '<|im_end|>\\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\\n<think>\\n' }}
"""


@pytest.fixture(scope="module", params=["own-template", "Qwen--Qwen3.6-35B-A3B"])
def oracle(request, tmp_path_factory):
    template = TEMPLATE
    if request.param != "own-template":
        published = request.getfixturevalue("shared_checkpoints") / request.param
        template = (published / "chat_template.jinja").read_text()
    model = random_model(published_config(VARIANTS["qwen3.5"]) | {"num_attention_heads": 1})
    folder = write_in_layout(model, MULTIMODAL, tmp_path_factory.mktemp("checkpoint"))
    (folder / "chat_template.jinja").write_text(template)
    return Oracle(folder, model)


@pytest.fixture(scope="module")
def server(oracle):
    with serve(oracle.folder, "cpu", "--state-cache-size", 16) as server:
        yield server


class Chat:
    """Its replies are letters, which tokenize again as they were written."""

    def __init__(self, server, oracle, seed, system_length=40):
        self.server = server
        self.random = random.Random(seed)
        letters = oracle.tokenizer.convert_tokens_to_ids(list(string.ascii_lowercase))
        self.options = {"logit_bias": {str(token): 100 for token in letters}}
        self.system = self.message("system", system_length)

    def message(self, role, length=36):
        return {"role": role, "content": "".join(self.random.choices("abcdef", k=length))}

    def ask(self, messages, length=36, **options):
        return ask(self.server, chat([self.system, *messages], length, **self.options | options))

    def answer(self, reply):
        """The reply is the reasoning."""
        return self.message("assistant", 20) | {"reasoning_content": reply.text}


def start_of_message(reply, index):
    return [at for at, token in enumerate(reply.prompt_ids) if token == IM_START][index]


def shared_length(first, second):
    return len(os.path.commonprefix([first, second]))


@pytest.fixture(params=range(PAGE_TOKENS), ids=lambda offset: f"offset-{offset}")
def talk(request, server, oracle):
    """One for each place in a page at which a message can end."""
    return Chat(server, oracle, request.node.name, system_length=40 + request.param)


def test_each_way_to_go_on_recomputes_at_most_a_page(talk):
    question, second = talk.message("user"), talk.message("user")
    first = talk.ask([question])
    history = [question, talk.answer(first)]

    follow_up = talk.ask([*history, second], 1, chat_template_kwargs={"preserve_thinking": True})
    assert shared_length(follow_up.prompt_ids, first.all_ids) == len(first.all_ids)
    assert len(first.all_ids) - follow_up.cached_tokens <= PAGE_TOKENS

    dropped = talk.ask([*history, second], 1)
    assert shared_length(dropped.prompt_ids, first.all_ids) < len(first.prompt_ids)
    assert start_of_message(dropped, 2) - dropped.cached_tokens <= PAGE_TOKENS

    edited = talk.ask([*history, talk.message("user")], 1)
    assert start_of_message(edited, 3) - edited.cached_tokens <= PAGE_TOKENS

    another = talk.ask([talk.message("user")], 1)
    assert start_of_message(another, 1) - another.cached_tokens <= PAGE_TOKENS


def test_replies_agree_after_each_kind_of_hit(server, oracle, report):
    talk = Chat(server, oracle, seed=0)
    history = [talk.message("user")]
    replies = [talk.ask(history)]
    history += [talk.answer(replies[0]), talk.message("user")]
    replies.append(talk.ask(history, chat_template_kwargs={"preserve_thinking": True}))
    replies.append(talk.ask(history))
    replies.append(talk.ask([*history[:-1], talk.message("user")]))
    replies.append(talk.ask([talk.message("user")]))
    assert all(reply.cached_tokens > 0 for reply in replies[1:])
    report(oracle.assert_parity(replies))


def test_a_tool_loop_keeps_the_checkpoint_at_the_last_user_message(server, oracle):
    """The loop leaves more checkpoints than the server has states."""
    talk = Chat(server, oracle, seed=1)
    history = [talk.message("user")]
    for _ in range(12):
        history += [talk.answer(talk.ask(history)), talk.message("tool")]
    reply = talk.ask([*history, talk.message("user")], 1)
    assert start_of_message(reply, 2) - reply.cached_tokens <= PAGE_TOKENS


def test_a_reply_that_a_stop_string_ended_is_resumed_at_its_end(server, oracle):
    talk = Chat(server, oracle, seed=2)
    question = talk.message("user")
    whole = talk.ask([question], 80)
    # The stop string starts in the last tokens of a page, and ends in the next.
    end = 2 * PAGE_TOKENS + (-len(whole.prompt_ids) - 2) % PAGE_TOKENS
    stopped = talk.ask(
        [question], 200, stop=whole.text[end : end + 5], logprobs=False, top_logprobs=None
    )
    assert stopped.text == whole.text[:end]
    history = [question, talk.answer(stopped), talk.message("user")]
    reply = talk.ask(history, 1, chat_template_kwargs={"preserve_thinking": True})
    assert len(whole.prompt_ids) + end - reply.cached_tokens <= PAGE_TOKENS
