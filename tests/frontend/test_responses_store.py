"""What /v1/responses remembers, and when it forgets."""

import openai
import pytest

from .stage import accepted, as_dict, finished, parts

PATH = "/v1/responses"
MAX_RESPONSES, MAX_MEBIBYTES = 1024, 128


class Session:
    def __init__(self, stage):
        self.stage, self.connection = stage, stage.connect()
        self.messages = None  # Of the latest request.

    def create(self, text="Yes.", **body):
        self.connection.ask(PATH, {"input": "Hi"} | body)
        generate = self.stage.next_generate()
        self.messages = [(m.role, m.content) for m in generate.conversation.messages]
        self.stage.emit(generate, accepted(), parts(text), finished())
        return self.connection.reply()[1]

    def has(self, response):
        return self.connection.ask(f"{PATH}/{response['id']}").reply()[0] == 200

    def refusal(self, **body):
        status, reply = self.connection.ask(PATH, {"input": "Hi"} | body).reply()
        return status, reply["error"]["code"]


@pytest.fixture
def session(stage):
    return Session(stage)


def test_a_chain_keeps_its_messages_but_not_its_instructions(session):
    rules = [{"role": "developer", "content": "Rules."}, {"role": "user", "content": "1"}]
    first = session.create("one", instructions="Old.", input=rules)
    second = session.create("two", input="2", previous_response_id=first["id"])
    session.create(input="3", instructions="New.", previous_response_id=second["id"])
    start = [("user", "1"), ("assistant", "one")]
    rest = [("user", "2"), ("assistant", "two"), ("user", "3")]
    assert session.messages == [("system", "New.\n\nRules."), *start, *rest]
    session.create(input="again", previous_response_id=first["id"])
    assert session.messages == [("system", "Rules."), *start, ("user", "again")]


def test_a_response_can_be_retrieved(stage, session):
    reply = session.create()
    assert stage.client.responses.retrieve(reply["id"]).to_dict() == reply
    with pytest.raises(openai.NotFoundError):
        stage.client.responses.retrieve("resp_1")


def test_a_deleted_response_is_gone_and_its_successor_is_whole(stage, session):
    first = session.create("one")
    second = session.create("two", previous_response_id=first["id"])
    stage.client.responses.delete(first["id"])
    assert not session.has(first)
    with pytest.raises(openai.NotFoundError):
        stage.client.responses.delete(first["id"])
    session.create(previous_response_id=second["id"])
    assert [text for _, text in session.messages] == ["Hi", "one", "Hi", "two", "Hi"]


def test_store_false_keeps_nothing(session):
    reply = session.create(store=False)
    assert not session.has(reply)
    assert session.refusal(previous_response_id=reply["id"]) == (400, "previous_response_not_found")


def test_an_output_item_can_be_referred_to(stage, session):
    id_ = session.create("one")["output"][0]["id"]
    for reference in ({"type": "item_reference", "id": id_}, {"id": id_}):
        stage.ask(PATH, {"input": [reference]})
        messages = as_dict(stage.next_generate())["conversation"]["messages"]
        assert messages == [{"role": "assistant", "content": "one"}]
    for unknown in (id_[:-1] + "1", id_[:-1], id_ + "x", "msg_1_0", "msg", ""):
        assert session.refusal(input=[{"id": unknown}]) == (404, "item_not_found")


def test_references_count_against_the_limit_on_bodies(session):
    id_ = session.create("x" * 400_000)["output"][0]["id"]
    assert session.refusal(input=[{"id": id_}] * 3) == (400, "invalid_value")


def test_the_least_recently_used_goes_when_there_are_too_many(session):
    replies = [session.create() for _ in range(MAX_RESPONSES)]
    assert session.has(replies[0])
    session.create()
    assert [session.has(reply) for reply in replies[:3]] == [True, False, True]


def test_the_oldest_go_when_there_are_too_many_bytes(make_stage):
    session = Session(make_stage(max_body_bytes=16 << 20))
    replies = [session.create(input="x" * (15 << 20)) for _ in range(10)]
    kept = MAX_MEBIBYTES // 15
    assert [session.has(reply) for reply in replies] == [False] * (10 - kept) + [True] * kept
