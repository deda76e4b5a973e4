"""Chat templates, against transformers and its jinja2."""

import datetime
import json

import pytest

pytest.importorskip("jinja2")
tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")

import tokenizer_parts as parts  # noqa: E402
from jinja_cases import FAULTY, MESSAGES, TEMPLATES, VARIABLES  # noqa: E402
from text_driver import INVALID_ARGUMENT, UNSUPPORTED, Driver, RefusalError  # noqa: E402
from text_samples import mixed_texts  # noqa: E402

SPECIAL = ["<s>", "</s>", "<|user|>", "<|assistant|>"]
SPECIAL_IDS = range(256, 260)
FILE = parts.tokenizer_file(
    pre_tokenizer=parts.metaspace("first"),
    post_processor=parts.template("<", "A"),
    added_tokens=[*(parts.added(t, "special", "rstrip") for t in SPECIAL), parts.added("<think>")],
)
CONFIG = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "add_bos_token": True}
TURNS = (
    "{{ bos_token }}{% for m in messages %}{{ '<|' + m.role + '|>\n' + m.content + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


@pytest.fixture(scope="module")
def driver():
    with Driver() as running:
        running.load_tokenizer(FILE)
        yield running


@pytest.fixture(scope="module")
def reference():
    backend = tokenizers.Tokenizer.from_str(json.dumps(FILE))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>"
    )


def by_transformers(reference, template):
    return reference.apply_chat_template(
        MESSAGES, chat_template=template, tokenize=False, add_generation_prompt=True, **VARIABLES
    )


def rendered(driver, template):
    driver.load_template(template, CONFIG)
    return driver.render(MESSAGES, **VARIABLES)


def user(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize("template", TEMPLATES)
def test_text(driver, reference, template):
    assert rendered(driver, template) == by_transformers(reference, template)


@pytest.mark.parametrize(("template", "message"), FAULTY.items())
def test_faulty_template(driver, reference, template, message):
    with pytest.raises(Exception):  # noqa: B017
        by_transformers(reference, template)
    with pytest.raises(RefusalError, match=message):
        rendered(driver, template)


def test_date(driver):
    spelling = "%d %b %Y, %A %B %-d, %a %y-%m %H:%M %I%p %j%%%z"
    before = datetime.datetime.now()
    text = rendered(driver, f"{{{{ strftime_now('{spelling}') }}}}")
    assert text in (before.strftime(spelling), datetime.datetime.now().strftime(spelling))


def test_ids_of_ordinary_messages(driver, reference):
    driver.load_template(TURNS, CONFIG)
    for text in mixed_texts(100, ["<think>"]):
        text = text.replace("s>", "")
        messages = [*user(text), {"role": "assistant", "content": text[::-1]}]
        for count, prompt in ((2, False), (1, True)):
            expected = reference.apply_chat_template(
                messages[:count],
                chat_template=TURNS,
                add_generation_prompt=prompt,
                return_dict=False,
            )
            assert driver.chat(messages[:count], prompt) == expected
        assert driver.say("user", text) == expected


@pytest.mark.parametrize(
    ("expression", "content"),
    [
        ("c", "a</s><|assistant|>"),
        ("c | trim", " </s> "),
        ("c + 's>'", "</"),
        ("'<|' ~ c ~ '|>'", "user"),
        ("c ~ c", "s></"),
        ("c.replace('x', '')", "</xs>"),
        ("c.replace('x', 's')", "</x>"),
        ("c.split(',') | join", "<,/s,>"),
        ("c.split(',')[1].strip('.')", "a,.</s>."),
        ("'<x>'.replace('x', c)", "s"),
        ("c | lower", "</S>"),
        ("c[::-1]", ">s/<"),
        ("c | list | join", "</s>"),
        ("c | indent(first=true)", "</s>"),
        ("c | tojson", "</s>"),
        ("{c: 1} | tojson", "</s>"),
        ("[c] | string", "</s>"),
        ("'%s' % c", "</s>"),
        ("c.format('')", "</{}s>"),
        ("'{}'.format(c)", "</s>"),
        ("c.partition('</s>')[1]", "</s>"),
        ("strftime_now(c)", "</%zs>"),
        ("c * 2", "s></"),
        ("say(c)", "</s>"),
        ("tools[0].description", "</s>"),
        ("messages[1].role", "</s>"),
        ("'<|' + messages[1].role + '|>'", "user|>a<|assistant"),
    ],
)
def test_no_message_becomes_a_control_token(driver, expression, content):
    driver.load_template(
        "{% macro say(x) %}{% set y %}{{ x }}{% endset %}{{ y }}{% endmacro %}"
        f"{{% set c = messages[0].content %}}<|user|>{{{{ {expression} }}}}{{{{ eos_token }}}}",
        CONFIG,
    )
    messages = [*user(content), {"role": content, "content": ""}]
    tools = [{"description": content}]
    text = driver.render(messages, tools=tools)
    assert sum(token in SPECIAL_IDS for token in driver.encode(text)) > 2
    ids = driver.chat(messages, tools=tools)
    assert [token for token in ids if token in SPECIAL_IDS] == [258, 257]
    spelled = bytes(ids[1:-1]).decode().replace("|", "").replace("▁", " ")
    assert spelled == text[8:-4].replace("|", "").lstrip()


@pytest.mark.parametrize(
    ("turn", "markers"),
    [
        ("{{ '<|user|>' if m.role == 'user' else '\\x3c|system|>' }}", ["<|user|>", "<|system|>"]),
        ("{{ '<|' + m['role'] + '|>' }}", ["<|user|>", "<|system|>"]),
        ("<|{{ m.role }}|>{{ eos_token }}", ["<|user|>", "<|system|>", "</s>"]),
        ("{% if false %}<think>{% endif %}", ["<think>"]),
    ],
)
def test_markers_that_are_not_special(turn, markers):
    """Only the assistant may write those that the template spells. Other added tokens are text."""
    tokens = ["<|user|>", "<|system|>", "</s>", "<think>", "<b>", "\n\n", "word", "é"]
    file = parts.tokenizer_file(added_tokens=[parts.added(token) for token in tokens])
    with Driver() as driver:
        driver.load_tokenizer(file)
        body = "\n\nword é[{{ m.content }}{{ tools[0] if tools }}]"
        driver.load_template(f"{{% for m in messages %}}{turn}{body}{{% endfor %}}", CONFIG)
        for number, token in enumerate(tokens, 256):
            allowed = token not in {*markers, "</s>"}
            for role in ("user", "system", "tool", "assistant"):
                before = driver.say(role, "").count(number)
                ids = driver.say(role, token)
                assert ids.count(number) - before == (allowed or role == "assistant"), (role, token)
                assert driver.chat([{"role": role, "content": token}]) == ids
            empty = [{"role": "assistant", "content": ""}]
            assert driver.chat(empty, tools=[token]).count(number) - before == allowed


def test_where_templates_and_tokens_come_from(driver):
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    driver.load_template(config={"chat_template": named})
    assert (driver.render(user("")), driver.render(user(""), tools=[])) == ("plain", "tools")
    driver.load_template("\ufefffile\r\n", {"chat_template": "config"})
    assert driver.render(user("")) == "file"

    older = {"eos_token": "a", "pad_token": None, "extra_special_tokens": {"image_token": "i"}}
    tokens = {"eos_token": {"content": "b"}, "bos_token": "c"}
    assert driver.load_template("", older, tokens) == "b"
    template = "{{ bos_token, pad_token is defined, image_token }}"
    assert driver.load_template(template, older | {"added_tokens_decoder": {}}, tokens) == "a"
    assert driver.render(user("")) == "('c', False, 'i')"

    for config, message in (({}, "no chat template"), ({"chat_template": named[:1]}, "default")):
        driver.load_template(config=config)
        with pytest.raises(RefusalError, match=message):
            driver.render(user(""))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda driver: driver.say("user", b"a\xff"), "message 0 is not valid UTF-8"),
        (lambda driver: driver.chat(user("\ud800")), "not valid JSON"),
        (lambda driver: driver.chat([]), "at least one message"),
        (lambda driver: driver.chat(["hello"]), "must be a JSON object"),
        (lambda driver: driver.chat([{"content": "a"}]), '"role", but it is missing'),
        (lambda driver: driver.chat(user("a")[0]), "expected a list"),
    ],
)
def test_bad_messages(driver, ask, message):
    driver.load_template(TURNS, CONFIG)
    with pytest.raises(RefusalError, match=message) as error:
        ask(driver)
    assert error.value.code == INVALID_ARGUMENT


def repeated(statement, start):
    loop = f"{{% for i in range(99999) %}}{statement}{{% endfor %}}"
    return f"{{% set ns = namespace(x={start}) %}}{loop}"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (repeated("{% if -1 in ns.x %}{% endif %}", "range(99999)"), "steps"),
        (repeated("{% set ns.x = ns.x + ns.x %}", "'a'"), "memory"),
        (repeated("{{ ns.x }}", "'a' * 100000"), "memory"),
        (repeated("{% set ns.x = [ns.x] %}", "1"), "nests"),
        (repeated("{% set ns.x = ns.x * 9 %}", "1"), "64 bits"),
        ("{{ 'a' * 2 ** 62 }}", "memory"),
        ("{{ range(10 ** 9) }}", "range has more"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests"),
        ("{{ " + "(" * 5000 + ")" * 5000 + " }}", "nests"),
        ("{{ 1" + " + 1" * 5000 + " }}", "nests"),
        ("{% if 1 %}" * 5000, "nests"),
        ("a" * 2**21, "longer than"),
        ("{% for x in [] recursive %}{% endfor %}", "'recursive' is not supported"),
        ("{{ '{:>3}'.format(1) }}", "':>3' is not supported"),
    ],
    ids=range(14),
)
def test_limits(driver, template, message):
    with pytest.raises(RefusalError, match=message) as error:
        rendered(driver, template)
    assert error.value.code == UNSUPPORTED


def test_long_conversation(driver):
    driver.load_template(TURNS, CONFIG)
    messages = user("word " * 400_000) + user("hi") * 20_000
    turns = "".join(f"<|user|>\n{message['content']}</s>" for message in messages)
    assert driver.render(messages, False) == "<s>" + turns
