"""The language, feature by feature, against transformers' Jinja environment."""

import random
import struct
import sys
import unicodedata

import pytest

VARIABLES = {
    "s": "  Héllo, wörld 世界🙂\u3000\n",
    "n": [3, 1, 2],
    "d": {"b": 1, "A": [True, None, 1.5], "items": "shadowed", "pop": "hidden"},
    "people": [
        {"name": "bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 25, "pet": {"kind": "dog"}},
        {"name": "cy", "age": 30, "pet": {}},
    ],
}

# One expression a line, or several with commas.
EXPRESSIONS = r"""
1, 1_000, 0x1F, 0b11, 0o17, 1.50, 1e3, 1E-7, 2.5e+20, true, False, none, (), (1,), [1,], {1: 2,}
'a' "b", '\n\t\\\'\"\x41\u00e9\U0001F642\101\0\q', "it's", 'say "x"', '\'"', '\x7f\xa0\u200b'
7 // 2, -7 // 2, 7 % -3, -7 % 3, 7 / 2, 6 / 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, 2 ** 100, true + 1
7.5 // 2, -7.5 // 2, -7.5 % 2, 0.1 + 0.2, 1e16, 1e15, 0.0001, -0.0, +true, -n[0] | abs, 1 - 2 - 3
1 ~ 2 * 3, 'a' + 1 ~ 2 if false else 0, 'ab' * 2, 2 * [1], 'a' * -1, n + [4], (1,) + (2,), x ~ none
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'a' < 'é', [1, 2] < [1, 3], [1] == (1,), x == y, x == none
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, {1: 'a', 1.0: 'b', (1, 2): 3}, d.keys() == d.keys()
'wö' in s, '' in s, 4 not in n, 'b' in d, 1 in d, 1 in x, not 1 in n, x in n, x in d
0 or 'a', 1 and [], '' or none, not x, x and x.y, 1 if 0, 1 if 0 else 2 if 0 else 3
n[0], n[-1], n[3], n[-4], n.1, [[1, 2]].0.1, n['a'], n[none], none.a, d.c, d[[]], n[true]
s[3], s[-3], s[-1], s[99], s[-99], ''[0], 'abc'[-3], 'abc'[-4], s | length, s | list
s[2:5], s[:-3], s[-4:], s[5:2], s[::-1], s[8:2:-2], s[-99:99], n[1:], n[::-1], n[:-9:-1], (1, 2)[:1]
d['items'], d.items() | list, d['pop'], d.pop is defined, {}['items'] is defined, n.append is defined
d.keys(), d.values(), d.items(), d.get('b'), d.get('c'), d.get('c', 2), d.copy(), dict(d, b=2)
n.index(1), n.count(2), n.copy(), dict([(1, 2)]), dict(**d), range(*n) | list, range(3)[-1]
range(3) | list, range(5, 0, -2) | list, range(4)[1:] | list, range(0) | length, 2 in range(3)
s.strip(), s.lstrip(), s.rstrip(), s.strip(' \n\u3000🙂H'), s.strip(''), '\x1c\x85a'.strip()
s.split(), s.split(None, 1), s.rsplit(None, 1), s.split('l'), s.rsplit('l', 1), ''.split(',')
'aaa'.split('aa'), 'aaa'.rsplit('aa'), 'a b c'.split(maxsplit=1), ' '.split(), 'a,b'.split(',', 0)
'a\r\nb\rc\n\n\u2028d\n'.splitlines(), 'a\r\nb'.splitlines(true), '-'.join(['a', 'b']), ''.join(d)
s.partition('l'), s.rpartition('l'), s.partition('?'), s.rpartition('?')
s.replace('l', 'LL'), s.replace('l', '', 2), 'aé'.replace('', '-'), 'abc'.replace('', '-', 2)
s.startswith('  H'), s.startswith(('x', ' ')), s.startswith('é', 3), s.endswith('H', 0, 3)
s.find('ö'), s.rfind('l'), s.find('?'), s.index('界'), s.find('l', -12), s.count('l'), s.count('')
'ab'.find('', 2), 'ab'.find('', 3), 'ab'.rfind(''), 'ab'.removeprefix('a'), 'ab'.removesuffix('a')
s.upper(), s.lower(), 'ßﬁ'.upper(), 'ΟΔΟΣ Σ İ'.lower(), "it's a-b".title(), 'éA'.capitalize()
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' '.isspace(), 'a1'.islower()
'é'.center(4, '*'), 'ab'.center(5), 'a'.ljust(3), 'a'.rjust(3, '世'), '-7'.zfill(4), 'A'.isupper()
'{} {}'.format(1, n), '{1}{0}{{}}'.format('a', 'b'), '{a!r:>6}|{b:*^4}'.format(a='é', b=1)
'{:.2f} {:05d} {:x} {:+} {:e} {:g} {:.2}|{:6}|'.format(2.675, -42, 255, 1.0, 12.5, 1e-5, 'abc', 'a')
'%s %r %d%% %5.1f %-3s| %03d %x' % (n, 'a', 2.9, 2.25, 'é', -7, 255), '%(b)s' % d, '%s' % none
'%s-%s' | format(1, 2), '%(a)s' | format(a=1), 'a' | format
x | default('a'), none | default('a'), '' | d('a', true), 0 | default(1, boolean=true), x | d
s | trim, 'xax' | trim('x'), 1 | trim, none | trim, x | trim, n | string, x | string, x | length
"it's a-b (cD) ßx" | title, 'aB' | capitalize, 1 | upper, 'É' | lower, 'a' | center(4)
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('> ', blank=true), '' | indent
s | replace('l', 1), s | replace('l', '', 1), s | wordcount, 'ab cd ef gh ij kl' | truncate(9)
'42' | int, ' -4_2 ' | int, '4.7' | int, 'x' | int, 'x' | int(7), -4.7 | int, none | int, n | int
'9007199254740993' | int, '+1e3' | float, 'x' | float, 1 | float, 'inf' | float, '0x1' | float
2.5 | round, 2.675 | round(2), 3 | round, 2.11 | round(1, 'ceil'), 2.9 | round(0, 'floor')
'<' | e, '<' | safe | e, '<' + '<' | safe, '<' | safe + '"', '<' ~ '<' | safe, '<' | safe | trim + '&'
d | tojson, d | tojson(indent=2), [[], {}] | tojson(indent=0), d | tojson(sort_keys=true)
s | tojson, (s ~ '\x7f\x01"') | tojson(true), d | tojson(separators=(',', ':')), n | tojson(indent='\t')
{1: 2, none: 3, 1.5: (4,), false: 'nan' | float} | tojson, '<&\'>' | tojson
n | first, n | last, [] | first, [] | last, d | first, d | last, s | last, x | last, x | list
n | sort, n | sort(true), ['b', 'A', 'a'] | sort, ['b', 'C'] | sort(case_sensitive=true)
people | sort(attribute='age,name') | join(',', 'name'), people | sort(true, attribute='age')
d | dictsort, d | dictsort(true, reverse=true), {'a': 2, 'b': 1} | dictsort(by='value')
n | min, n | max, [] | max, people | max(attribute='age'), n | sum, people | sum('age', 0.5)
n | reverse | list, s | reverse, ['a', 'A', 1, 1.0] | unique | list, n | batch(2, 0) | list
n | join, n | join(', '), d | items | list, x | items | list, n | map('string') | map('center', 3) | list
people | map(attribute='pet.kind') | list, people | map(attribute='pet.kind', default='?') | list
n | select('odd') | list, n | reject('>', 1) | list, [0, 1] | select | list, none | select | list
people | selectattr('age', 'equalto', 30) | list | length, people | rejectattr('pet') | first
people | selectattr('name', 'in', ['bo']) | list, people | selectattr('pet.kind', 'undefined') | list
'true though empty' if [] | select else 'false', (n | select)[0], n | select | reverse
x is defined, x is undefined, none is none, 1 is not none, 1 is true, false is false, 1 is boolean
true is number, true is integer, 1.0 is float, s is string, d is mapping, n is mapping, range is callable
s is iterable, x is iterable, none is iterable, d is sequence, x is sequence, d.keys() is sequence
6 is divisibleby 3, 6 is divisibleby(4), 2 is even, 1 is in n, 'a' is lower, 1 is ge 1, 0 is sameas false
strftime_now('%Y') | length, strftime_now('é%%%z'), strftime_now('%d %b %Y').split() | length
""".strip().splitlines()  # noqa: E501

TEMPLATES = [
    "",
    "a\n",
    "a\n\n",
    "a\r\nb\rc{% if 1 %}\r\n  {{ 'x\r\ny' }}\r\n  {% endif %}\r\nd\r\n",
    "  {% if 1 %}\n  a\n \t{% endif %}\n\nb {% if 1 %} c {% endif %} \n",
    "a \n {%- if 1 -%} \n b \n {{- 1 -}} \u3000\n c {%- endif %}",
    "  {%+ if 1 +%}\n  {{ 1 }}\n{{ 2 }}  {% endif %}\n  {% if 1 %}{% endif %}|",
    "a\n  {# c #}\nb {#- {{ #}\n c {# d -#}\n e\n {#+ f +#}\ng{##}{#-#} { } }} %}",
    " {% raw %}\n{{ a }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{{ {'a': {'b': '}}'}}['a'] }}{{ 5 %2}}{{ 1 -}} {{ -1 }}",
    "{% if 0 %}a{% elif x %}b{% elif n: %}c{% else %}d{% endif %}",
    "{% for i in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b') }}{% endfor %}",
    "{% for i in n if i > 1 %}{{ i, loop.length }}{% endfor %}{% for i in x %}{% else %}e{% endfor %}",  # noqa: E501
    "{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}{% for c in s %}[{{ c }}]{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% for i in 1, 2 %}.{% endfor %}",
    "{% for i in n %}{% if i == 1 %}{% continue %}{% elif i == 2 %}{% break %}{% endif %}{{ i }}"
    "{% endfor %}{% for i in n %}{% break %}{% else %}else{% endfor %}",
    "{% for i in n %}{% set outer = loop %}{% for j in n if loop.first %}"
    "{{ outer.index, loop.index }}{% endfor %}{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for i in n if not ns.done %}{{ i }}"
    "{% set ns.done = i == 1 %}{% endfor %}",
    "{% set a = 0 %}{% for i in n %}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}{{ i }}",
    "{% for i in n %}{{ a }}{% set a = i %}{% endfor %}{% if 1 %}{% set b = 1 %}{% endif %}{{ b }}",
    "{% for i in [1] %}[{{ s }}{{ n }}]{% endfor %}{% set s = 1 %}{% set n = n %}",
    "{% macro m() %}[{{ s }}]{% endmacro %}{{ m() }}{% if 1 %}{% set s = 1 %}{% endif %}{{ m() }}",
    "{% set a, b = 1, 2 %}{% set ns = namespace(d, c=3) %}{% set ns.b, a = b, 5 %}"
    "{{ a, ns.b, ns['c'], ns.z }}",
    "{% set a %} x{{ 1 }}{% set b = 1 %} {% endset %}{% set c | trim | upper %} y {% endset %}"
    "{{ a, b, c }}{% filter replace('a', 'b') %}aa{% endfilter %}",
    "{% set a = 'x' ~ s %}{% set b = a ~ '1' %}{% set c = a ~ '2' %}{{ a, b, c, b ~ b }}",
    "{% set g = n | select %}{{ g | first, g | list, g | list }}",
    "{% with a = 1, s = s | length %}{{ a, s }}{% endwith %}{{ a }}",
    "{% generation %}\n a{% set b = 1 %}{% endgeneration %}{{ b }}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c }}{% endmacro %}{{ m(), m(1), m(c=2, a=3) }}",
    "{% macro m(a) %}{{ varargs, kwargs }}{% endmacro %}{{ m(1, 2, b=3) }}",
    "{% macro f(i) %}{{ i }}{{ g(i - 1) if i }}{% endmacro %}"
    "{% macro g(i) %}{{ f(i) }}{% endmacro %}{{ f(64) }}",
    "{% macro m() %}[{{ i }}]{% endmacro %}{% for i in n %}{{ m() }}{% endfor %}",
    "{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(a) m() %}{{ a, n }}{% endcall %}",
    "{% set comma = joiner() %}{% for i in n %}{{ comma() }}{{ i }}{% endfor %}",
    "{% if false %}{{ s | from_json }}{% endif %}",
    "{{ " + " + ".join(["'a'"] * 250) + " }}",
]

REFUSED = [
    *["{{ 1 + }}", "{{ 'a }}", "{{ (1 }}", "{{ a b }}", "{{ ? }}", "{{ 01 }}", "{# a", "{{ 1"],
    *["{% if 1 %}", "{% endif %}", "{% for a in n %}{% endif %}", "{% break %}", "{% raw %}a"],
    *["{{ x.y }}", "{{ x[0] }}", "{{ x() }}", "{{ x + 1 }}", "{{ x | int }}", "{{ x | tojson }}"],
    *["{{ s + 1 }}", "{{ s + none }}", "{{ n + (1,) }}", "{{ 1 / 0 }}", "{{ 1 < 'a' }}"],
    *["{{ 1 in s }}", "{{ 1 in none }}", "{{ n in d }}", "{{ d[1:] }}", "{{ n[::0] }}"],
    *["{{ none | length }}", "{{ n | select | length }}", "{{ n | select | last }}"],
    *["{{ n.append(1) }}", "{{ d.update({}) }}", "{% set d.a = 1 %}", "{{ s.__class__.x }}"],
    *["{{ s.split('') }}", "{{ s.index('?') }}", "{{ ''.join(n) }}", "{{ s | items | list }}"],
    *["{{ '%d' % s }}", "{{ '%s %s' % 1 }}", "{{ '{} {}'.format(1) }}", "{{ d.keys() | tojson }}"],
    *["{{ s | nonesuch }}", "{{ s is nonesuch }}", "{{ s | trim(1, 2) }}", "{{ range(100001) }}"],
    *["{% for a in none %}{% endfor %}", "{% set a, b = n %}", "{{ raise_exception('No: ' ~ n) }}"],
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=2) }}",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expressions_give_what_transformers_gives(engine, expression):
    assert engine.check_against_transformers("{{ " + expression + " }}", **VARIABLES) is not None


@pytest.mark.parametrize("template", TEMPLATES)
def test_statements_and_white_space_give_what_transformers_gives(engine, template):
    assert engine.check_against_transformers(template, **VARIABLES) is not None


@pytest.mark.parametrize("template", REFUSED)
def test_what_transformers_refuses_is_refused(engine, template):
    assert engine.check_against_transformers(template, **VARIABLES) is None


def test_floats_print_as_in_python(engine):
    generator = random.Random(0)
    floats = [struct.unpack("d", generator.randbytes(8))[0] for _ in range(2000)]
    floats += [generator.random() * 10.0**power for power in range(-8, 24) for _ in range(20)]
    finite = [number for number in floats if number - number == 0]
    assert engine.check_against_transformers("{{ a }}{{ a | tojson }}", a=finite)


@pytest.mark.parametrize(
    "expression", ["c.upper()", "c.lower()", "c.strip()", "c.splitlines()", "c | tojson(true)"]
)
def test_every_character_behaves_as_in_python(engine, expression):
    # Those of Unicode 3.2, on which every version of Python and utf8proc agrees.
    known = unicodedata.ucd_3_2_0
    chars = [
        c
        for c in map(chr, range(sys.maxunicode))
        if known.category(c) not in ("Cn", "Co", "Cs", "Lo")
        and all(known.category(other) != "Cn" for other in c.upper() + c.lower())
    ]
    template = "{% for c in chars %}{{ [" + expression + "] }}\n{% endfor %}"
    assert engine.check_against_transformers(template, chars=chars)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("\n\n{% include 'a' %}", "line 3: the tag 'include' is not supported"),
        ("\r\n{{ 1 +\r\n'a' | wordwrap }}", "line 3: the filter 'wordwrap' is not supported"),
        ("{# \n #}{{ 'a'.swapcase() }}", "line 2: the method 'swapcase' is not supported"),
        ("{% macro m() %}\n{{ a.b }}{% endmacro %}\n{{ m() }}", "line 2: 'a' is undefined"),
        ("\n{{ {}.items }}", "line 2: printing a value of type function is not supported"),
        ("\n{% for a in 1 %}\n{% endfor %}", "line 2: a value of type int is not iterable"),
        ("{% if 1 %}\na\nb", "line 3: expected 'endif', but the template ends"),
        ("{{ 2 ** 200 }}", "line 1: integers wider than 128 bits are not supported"),
    ],
)
def test_an_error_names_its_line_and_cause(engine, template, message):
    assert engine.render(template) == {"error": "chat template, " + message}
