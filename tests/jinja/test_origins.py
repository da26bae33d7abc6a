"""Rendered text knows which bytes came from the request, and where each message ends."""

import pytest


def marked(answer):
    """The text, with what came from the request between « and »."""
    text = answer["text"].encode()
    for begin, end in reversed(answer["from_request"]):
        text = text[:begin] + "«".encode() + text[begin:end] + "»".encode() + text[end:]
    return text.decode()


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("<{{ u }}{{ u }}>{{ bos }}", "<«a é,ba é,b»><s>"),
        ("{{ '<' + u ~ '>' }}", "<«a é,b»>"),
        ("{{ ('<' + u + '>')[3:] }}|{{ ('<' + u)[::-2] }}|{{ u[2] }}", "«é,b»>|«béa»|«é»"),
        ("{{ (' <' + u + ' ') | trim }}|{{ u.strip('ab') }}", "<«a é,b»|« é,»"),
        ("{{ ('<' + u).split(',') | join('+') }}", "<«a é»+«b»"),
        ("{{ u.replace('é', '<>') }}|{{ '<x>' | replace('x', u) }}", "«a »<>«,b»|<«a é,b»>"),
        ("{{ ('x' + u).partition(',') | join('|') }}", "x«a é»|«,»|«b»"),
        ("{{ ('ß' + u) | upper }}|{{ ('x ' + u) | title }}", "SS«A É,B»|X «A É,b»"),
        ("{{ '<%s>' % u }}{{ '<{:>6}>'.format(u) }}", "<«a é,b»>< «a é,b»>"),
        ("{{ (u + '{}').format('x') }}|{{ strftime_now(u) }}", "«a é,b»x|«a é,b»"),
        ("{{ d | tojson }}", '{"«k»": ["«\\"v\\n»", 1]}'),
        ("{{ d }}", "{'«k»': ['«\"v\\n»', 1]}"),
        ("{{ ('é' + u) | tojson(true) }}", '"\\u00e9«a \\u00e9,b»"'),
        ("{{ ('<' + d.k[0]) | e | indent(1, true) }}", " &lt;«&#34;v»\n"),
        ("{% for k in d %}<{{ k }}>{% endfor %}{{ d | dictsort | first | first }}", "<«k»>«k»"),
        ("{% for c in 'x' + u[:2] %}{{ c }}.{% endfor %}", "x.«a».« »."),
        ("{% macro m(a) %}<{{ a }}>{% endmacro %}{{ m(u) * 2 }}", "<«a é,b»><«a é,b»>"),
        ("{% set a %}<{{ u }}>{% endset %}{{ namespace(a=a).a }}", "<«a é,b»>"),
        ("{% if u == 'a é,b' %}a é,b{% endif %}", "a é,b"),
    ],
)
def test_origin_follows_bytes_through_every_operation(engine, template, expected):
    answer = engine.render(template, {"bos": "<s>"}, u="a é,b", d={"k": ['"v\n', 1]})
    assert marked(answer) == expected


def test_the_request_wins_a_clash_but_is_not_trusted(engine):
    assert marked(engine.render("{{ bos }}", {"bos": "<s>"}, bos="<|end|>")) == "«<|end|>»"


def test_only_a_known_role_can_complete_a_special_token(engine):
    template = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
    messages = [{"role": "user", "content": "user"}, {"role": "im_end", "content": ""}]
    assert marked(engine.render(template, messages=messages)) == "<|user|>«user»<|«im_end»|>"


@pytest.mark.parametrize(
    ("template", "ends"),
    [
        ("{% for m in messages %}<{{ m.content }}>{% endfor %}{{ tools }}", [3, 9]),
        ("{% for m in messages %}{{ m.content }}{% endfor %}", [2, 4]),
        ("{% for m in messages | reverse %}{{ m.content }}.{% endfor %}", [2, 6]),
        ("{{ messages[0].content }}{{ messages[2].content }}.{{ messages[0].content }}", [4, 7]),
        ("{{ messages[0].role }}{{ tools }}", []),
    ],
)
def test_message_ends_ascend_and_skip_messages_that_leave_nothing(engine, template, ends):
    messages = [{"role": "user", "content": content} for content in ["ab", "", "é"]]
    assert engine.render(template, messages=messages, tools="t")["message_ends"] == ends
