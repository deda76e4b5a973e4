"""Small templates, for the tests and for the fuzzer's seeds."""

# A line break would change a template.
# ruff: noqa: E501, RUF001
MESSAGES = [
    {"role": "system", "content": "  Be brief.\n"},
    {"role": "user", "content": 'It\'s "é" <b> 😀\tΟΔΟΣ straße\x01\u2028\xa0'},
    {"role": "assistant", "content": "<think>a</think>\n\nb,c,,d", "name": None, "reasoning": "r"},
]
VARIABLES = {
    "d": {"b": 1, "a": [1.0, 2.5e-7, 1e22, None, True], "items": {"é": "x"}, "C": {}},
    "people": [{"n": "bo", "age": 3}, {"n": "Al", "age": 3}, {"n": "al", "age": 1, "x": {"y": 2}}],
}

# One on each line. `u` is undefined, and `s` and `t` are the last two messages' texts.
EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, 7.5 // 2, -7.5 % 2
1_000, 1.5e3, 1e16, 1e15, 0.0001, 0.00001, 0.1 + 0.2, -0.0, true + 1, +true, (-1) ** 101, 0 ** 0
'a' ~ 1 ~ none ~ u ~ [1] ~ 2 * 3, 'ab' * 2, 2 * [1], 'a' * -1, [1] + [2], (1,) + (2, 3), ()
'a' "b" '\n\t\\\'\"\x41\u00e9\U0001F600\101\q' '}}'
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'a' <= 'b', [1, 2] < [1, 3], [1] >= [1, 0], (1,) == [1]
u == u, u == none, u != 1, {'a': 1, 'b': 2} == {'b': 2, 'a': 1}, {1: 2, 1.0: 3}, {'a': {'b': 1}}
'é' in s, '' in '', 1 in [1], 'b' in d, 'z' not in d, 1 in u, not 1 in [2], none in d, u in [1]
0 or '' or [] or {} or none or u or 0.0 or 'x', 1 and 'y', 0 and u.x, not not 2
1 if u else 2 if none else 3, (1 if false) is defined, 1 if true
d.b, d['a'][-1], d.a.0, d['items'], d.z, d.a[9], d.a[-9], none.x, d[1], d[[]], d.b.c, d.get is defined
s[0], s[-4], s[99], s[6:12], s[:-3], s[::-1], s[9:2:-2], s[5:2], s[-99:99], d.a[1:], d.a[::2], (1, 2)[:1]
d, messages, [u, (1,), "'", '"', '\'"']
d.get('b'), d.get('z'), d.get('z', 3), d.keys()|list, d.values()|list, d.items()|list, d.items()|length
'b' in d.keys(), d.copy() == d, d.a.index(none), d.a.count(1), d.pop is defined, d.a.append is defined
t.split(','), t.split(',', 1), t.rsplit(',', 1), t.split(), t.split(none, 1), ' a b  c '.rsplit(none, 1)
''.split(), ''.split(','), ' a '.split(maxsplit=0), ',a,'.rsplit(','), 'aaa'.rsplit('aa'), 'a '.split(none, 1)
t.split('</think>')[-1].lstrip('\n'), s.strip(), ' a '.rstrip(), ' a '.lstrip(), 'éaé'.strip('é'), 'aa'.strip('a')
s.splitlines(), 'a\r\nb\n\n'.splitlines(true), t.partition(','), t.rpartition(','), t.partition('z'), t.rpartition('z')
t.startswith('<t'), t.endswith(('x', 'd')), t.startswith(()), t.removeprefix('<think>'), t.removesuffix('z')
s.find('<'), s.find('z'), t.rfind(','), t.find(',', -3), t.find('t', 2, 5), t.index('a'), t.count(','), s.count('')
t.replace(',', '; '), t.replace(',', '', 2), 'éa'.replace('', '-'), ''.replace('', '-'), 'aa'.replace('a', 'aa')
s.upper(), s.lower(), s.title(), s.capitalize(), 'ßa ﬁb'.title(), '-'.join(['a', 'b']), ', '.join(d)
'12'.isdigit(), '1a'.isdigit(), ''.isdigit(), 'é'.isalpha(), ' \n'.isspace()
'{} {}{{}}'.format(1, 'a'), '{1}{0}{n}'.format('a', 'b', n=[1]), '%s is %d%% %r' % ('a', 1, 'b'), '%s'|format(d.a)
d|tojson, messages|tojson, s|tojson(ensure_ascii=true), {1: 2, none: (1,), true: '\x7f\b\f'}|tojson
d|tojson(indent=2), d|tojson(indent=0), [[]]|tojson(indent='\t'), d|tojson(separators=(',', ':'), sort_keys=true)
s|length, d|count, u|length, s|list, d|list, u|list, s|first, d|first, d.a|last, []|first, s|reverse, d.a|reverse|list
s|upper, s|lower, s|title, 'a-b (c_d'|title, s|capitalize, s|trim, 'xax'|trim('x'), none|trim, u|trim, 1|string
u|default('x'), none|default('x'), ''|d('x', true), u|default, 0|default(1, boolean=true)
'12'|int, ' -3.7 '|int, 'x'|int, 'x'|int(5), 2.9|int, none|int, '1e3'|float, 'x'|float, 2|float, -3|abs, -1.5|abs
2.5|round, 2.675|round(2), 3|round, [1, 2.5]|sum, people|sum(attribute='age'), [[1], [2]]|sum(start=[])
t|indent, t|indent(2, true), t|indent('>', blank=true), 'a\n'|indent, ''|indent(first=true), 1|replace(1, 2)
d.a|join, d.a|join(', '), people|join('/', attribute='n'), d|items|list, u|items|list
d|dictsort, d|dictsort(true), {'a': 2, 'b': 1}|dictsort(by='value'), d|dictsort(reverse=true)|first
people|sort(attribute='age'), people|sort(attribute='n', reverse=true), people|sort(attribute='age,n'), 'bAa'|sort
[3, 1, 2]|max, ['B', 'a']|min, people|max(attribute='age'), []|max, 'aAb'|unique|list, people|unique(attribute='age')|list
people|map(attribute='n')|map('upper')|list, people|map(attribute='x.y', default=0)|list if false, none|map('trim')|list
people|map(attribute='x', default=0)|list, [[1, 2]]|map(attribute='1')|list, ['a']|map('replace', 'a', 'b')|join
people|selectattr('x')|list, people|rejectattr('age', 'equalto', 3)|list, people|selectattr('x', 'defined')|first
people|selectattr('n', 'in', ['al'])|list, [0, 1, 2]|select|list, [1, 2, 3]|reject('odd')|list, [1, 2]|select('>', 1)|list
'yes' if []|select else 'no', 'yes' if {}.items() else 'no', 'yes' if range(0) else 'no'
s|e, s|safe ~ '<', '<' + s|safe + '"', ('<'|safe|trim) + '<', '<'|e|e, '<'|safe|string is string
range(3)|list, range(5, 0, -2)|list, range(2, 4)[1], range(4)[::-1]|list, dict(a=1), dict(d, b=2), dict([('a', 1)])
1 is odd, 2 is even, 6 is divisibleby 3, 1 is not eq(2), 1 is in [1], 1 is le 1, none is sameas none, 0 is sameas false
'ab' is lower, 'A1' is upper, '1' is lower, range is callable, namespace() is callable, d.get is callable
strftime_now('%Y %b %B, %y%% %z') | length > 0, bos_token, tools, documents, add_generation_prompt, namespace(a=1).a
""".strip().splitlines()

TESTS = "defined undefined none boolean true false integer float number string mapping iterable sequence"

STATEMENTS = [
    "a\n  {% if true %}\n  b\n\t{% endif %}\n c {% if true %} d {% endif %} \n  {{ 1 }}\n\n",
    " {# c #}\n {#- c -#} a {#+ c +#}\n  {%+ if true +%}\n {{- ' b ' -}} \n {%- endif -%}\n\n c\r\n",
    "a\r\n  {% if true %}\r\nb\r{% endif %}{{ 'c\r\nd' }}  {% if 1 %}\n  {% endif %} {{+ 1 }} { % }",
    "  {% raw %}\n{{ a }} {% if %}\n  {% endraw %}\n b {%- raw -%} c {%- endraw %}",
    "{% if 0 %}a{% elif u %}b{% elif 1: %}c{% else %}d{% endif %}{% if 0 %}{% else %}e{% endif %}",
    "{% for m in messages %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.depth }}{% endfor %}{{ m }}",
    "{% for k, v in d.items() if k != 'a' %}{{ k }}{{ loop.length }}{{ loop.last }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% set a, b = 1, 2 %}{{ b }}",
    "{% for x in u %}a{% else %}b{% endfor %}{% for x in [1] if 0 %}a{% else %}c{% endfor %}",
    "{% for x in [1] %}{% break %}{% else %}a{% endfor %}{% for x in [1] %}{% else %}b{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i > 3 %}{% break %}{% endif %}"
    "{% for j in 'ab' %}{{ i }}{{ j }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}"
    "{% if true %}{% set x = 5 %}{% endif %}{{ x }}{% set messages = messages[1:] %}{{ messages }}",
    "{% set ns = namespace(n=0, l=[]) %}{% for i in range(9) if ns.n < 3 %}{% set ns.n = ns.n + 1 %}"
    "{% set ns.l = ns.l + [i] %}{% endfor %}{{ ns.n, ns['l'], ns.z }}{% set ns.me = ns %}",
    "{% set x %} a{{ 1 }}{% set y = 2 %}{% endset %}{{ x, y }}{% set z | trim | upper %} b {% endset %}{{ z }}",
    "{% filter upper | replace('A', '-') %}ab{% endfilter %}{% with a = 1, d = d.b %}{{ a, d }}{% endwith %}{{ a }}",
    "{% macro f(a, b=a ~ '!', c=none) %}{{ a, b, c, g }}{% set g = 0 %}{% endmacro %}{% set g = 1 %}"
    "{{ f(1) }}{{ f(1, c=3) | length }}{% for g in [7] %}{{ f(b=2) }}{% endfor %}{{ g }}",
    "{% macro tree(v) %}{% if v is mapping %}{% for k in v %}{{ k }}({{ tree(v[k]) }}){% endfor %}"
    "{% else %}{{ v }}{% endif %}{% endmacro %}{{ tree(d) }}",
    "{% for m in messages %}\n  {% generation %}\n{{ m.content }}{% set z = 1 %}\n  {% endgeneration %}{{ z }}\n{% endfor %}",
    "{% if false %}{{ 1 | novel }}{% endif %}{{ " + " + ".join(["'a'"] * 120) + " }}",
    *(
        "{% for v in [u, none, true, false, 1, 1.0, 'a', [], (), {}, range(1), d.keys(), []|select] %}"
        f"{{{{ v is {name} }}}}{{% endfor %}}"
        for name in TESTS.split()
    ),
]

PRELUDE = "{% set s, t = messages[-2].content, messages[-1].content %}"
TEMPLATES = [f"{PRELUDE}{{{{ {line} }}}}" for line in EXPRESSIONS] + STATEMENTS

# Jinja fails on these too.
FAULTY = {
    "{{ u.x }}": "'u' is undefined",
    "\n\n{{ 'a' + d.z }}": "line 3: 'z' is undefined",
    "{{ 'a' + 1 }}": "does not apply to str and int",
    "{{ 1 < 'a' }}": "does not apply",
    "{{ 1 // 0 }}": "division by zero",
    "{{ 1 in 'a' }}": "expected a string",
    "{{ u|tojson }}": "'u' is undefined",
    "{{ []|select|length }}": "generator",
    "{{ d.a.append(1) }}": "list method 'append'",
    "{{ 1|novel }}": "filter 'novel'",
    "{{ 1 is novel }}": "test 'novel'",
    "{{ novel() }}": "'novel' is undefined",
    "{% for x in none %}{% endfor %}": "loop over",
    "{% set a, b = [1] %}": "cannot unpack",
    "{% set d.x = 1 %}": "namespace",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}": "does not take",
    "{% break %}": "outside a loop",
    "{% if 1 %}\n": "expected 'endif'",
    "{% if 1 %}{% endfor %}": "out of place",
    "a\n{{ 1 + }}": "line 2: expected an expression",
    "{{ 'a }}": "string is not closed",
    "{{ 1": "has no }}",
    "{# a": "comment",
    "{% include 'other' %}": "tag 'include'",
    "{{ raise_exception('Roles must alternate') }}": "refuses these messages: Roles must alternate",
}
