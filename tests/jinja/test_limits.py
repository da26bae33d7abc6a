"""No template can loop, recurse or allocate without bound, and ordinary ones stay linear."""

import re

import pytest

DEEP = 10_000
LARGE_REQUEST = {"unused": "a" * 10**7}  # Which earns a template more steps.


def repeated(times, first, step):
    """Starts `ns.a` as `first`, and sets it to `step` so many times."""
    return (
        f"{{% set ns = namespace(a={first}) %}}{{% for i in range({times}) %}}"
        f"{{% set ns.a = {step} %}}{{% endfor %}}"
    )


TOO_DEEP = {
    "brackets": "{{ " + "(" * DEEP + "1" + ")" * DEEP + " }}",
    "signs": "{{ " + "-" * DEEP + "1 }}",
    "nots": "{{ " + "not " * DEEP + "1 }}",
    "filters": "{{ 1" + " | abs" * DEEP + " }}",
    "attributes": "{{ a" + ".b" * DEEP + " }}",
    "conditionals": "{{ " + "1 if 0 else " * DEEP + "1 }}",
    "blocks": "{% if 1 %}" * DEEP,
    "elifs": "{% if 0 %}" + "{% elif 0 %}" * DEEP + "{% endif %}",
    "targets": "{% set " + "(" * DEEP + "a" + ")" * DEEP + " = 1 %}",
    "macros": "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
    "defaults": "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
    "lists": repeated(DEEP, "[]", "[ns.a]"),
    "dicts": repeated(DEEP, "{}", "{'a': ns.a}"),
    "methods": repeated(DEEP, "[]", "[ns.a].count"),
    "maps": f"{{{{ 'a' | map(*['map'] * {DEEP}) }}}}",
}
TOO_LARGE = {
    "repeated_text": "{{ 'ab' * 10 ** 15 }}",
    "repeated_list": "{{ [1] * 10 ** 30 }}",
    "padding": "{{ 'a'.center(10 ** 12) }}",
    "indent": "{{ [1] | tojson(indent=10 ** 12) }}",
    "doubling": repeated(64, "'ab'", "ns.a ~ ns.a"),
    "source": "a" * (2**20 + 1),
}
TOO_LONG = {
    "loops": "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
    "searches": "{% set s = 'a' * 10 ** 7 %}{% for a in range(99999) %}{{ 'b' in s }}{% endfor %}",
    "shared_lists": "{% set ns = namespace(a=[], b=[]) %}{% for i in range(64) %}"
    "{% set ns.a, ns.b = [ns.a] * 2, [ns.b] * 2 %}{% endfor %}{{ ns.a == ns.b }}",
}


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        pytest.param(template, cause, id=name)
        for group, cause in [(TOO_DEEP, "nest deeper"), (TOO_LARGE, "limit"), (TOO_LONG, "steps")]
        for name, template in group.items()
    ],
)
def test_a_runaway_template_is_stopped_and_the_next_one_renders(engine, template, cause):
    assert cause in engine.render(template, **LARGE_REQUEST)["error"]
    assert engine.render("{{ ('a' * 10 ** 6) | length }}")["text"] == "1000000"


def test_the_limit_on_steps_grows_with_the_request_up_to_a_ceiling(engine):
    def limit(**variables):
        error = engine.render(TOO_LONG["searches"], **variables)["error"]
        return int(re.search(r"limit of (\d+) steps", error)[1])

    assert limit() < limit(messages=[{}] * 10) < 1_100_000
    assert 10**7 < limit(**LARGE_REQUEST) < limit(messages=[{}] * 10_000) == 10**8


def test_a_long_chain_of_namespaces_is_freed_without_recursion(engine):
    template = repeated(99_999, "none", "namespace(a=ns.a)") + "ok"
    assert engine.render(template, **LARGE_REQUEST)["text"] == "ok"


def test_memory_that_is_freed_no_longer_counts(engine):
    template = repeated(700, "''", "'a' * 10 ** 6") + "ok"
    assert engine.render(template, **LARGE_REQUEST)["text"] == "ok"


def test_accumulating_text_in_a_namespace_is_linear(engine):
    # Copying the text at each turn would take over a hundred times the limit on steps.
    template = repeated(99_999, "''", "ns.a + '<' + piece + '>'") + "{{ ns.a }}"
    answer = engine.render(template, piece="0123456789" * 4, **LARGE_REQUEST)
    assert len(answer["from_request"]) == 99_999
