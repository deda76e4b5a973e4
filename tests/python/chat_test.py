"""Chats on the tiny decoders: their caches, batches, threads and ends."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_text import DIGITS, ROOT

import npurt

sys.path.append(str(ROOT / "tests/apps"))
from chat_models import DECODERS, END, LETTERS, chat_ids, letter_ids, letter_text, tiny_decoder

NAMES = ["tiny_llama", "tiny_llama_dynamo", "tiny_gpt2", "tiny_gpt2_dynamo"]


@pytest.fixture
def folder(tmp_path):
    return tiny_decoder(tmp_path)


@pytest.fixture
def generator(folder):
    return npurt.Generator(folder, threads=1)


def read(reply):
    reply.read()
    return reply


def random_text(rng, longest):
    return "".join(rng.choice(list(LETTERS), rng.integers(1, longest)))


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", NAMES)
def test_alone_and_together_they_give_transformers_tokens(tmp_path, name, device):
    record = json.loads((DECODERS / name / "greedy.json").read_text())
    whole, start = record["prompt"] + record["tokens"], len(record["prompt"])
    folder = tiny_decoder(tmp_path, name, context=len(whole))
    generator = npurt.Generator(folder, device=device, threads=1)
    assert read(generator.complete(record["prompt"], max_tokens=64)).tokens == record["tokens"]
    cuts = [start + 20, start, start + 3]
    replies = [generator.complete(whole[:cut], max_tokens=len(whole) - cut) for cut in cuts]
    assert [read(reply).tokens for reply in replies] == [whole[cut:] for cut in cuts]
    # The reference has no slots, so its replies take turns.
    assert [reply.batched_tokens > 30 for reply in replies] == [device == "cpu"] * 3


@pytest.mark.parametrize(("seed", "weights"), [(0, None), (1, None), (2, "int8")])
def test_a_reply_depends_neither_on_its_company_nor_on_the_caches(folder, seed, weights):
    rng = np.random.default_rng(seed)
    generator = npurt.Generator(folder, weights=weights, threads=1)
    systems = [random_text(rng, 300) for _ in range(2)]
    chats, replies, ended = [None] * 6, [None] * 6, []
    while len(ended) < 40:
        index = rng.integers(len(chats))
        if replies[index] is None:
            if rng.random() < 0.5:
                continue
            if chats[index] is None or rng.random() < 0.3 or len(chats[index].messages) > 6:
                chats[index] = generator.chat(system=systems[rng.integers(2)])
            settings = {"max_tokens": rng.choice([1, 5, 30, 150]), "seed": len(ended), "top_k": 0}
            replies[index] = chats[index].send(random_text(rng, 30), **settings), settings
        reply, settings = replies[index]
        if rng.random() < 0.01:
            reply.cancel()
        reply.step()
        if reply.finish:
            ended.append((reply, settings))
            replies[index] = None
    assert sum(reply.batched_tokens for reply, _ in ended) > 500
    assert sum(reply.reused_tokens > 0 for reply, _ in ended) > 20
    alone = npurt.Generator(folder, weights=weights, threads=1)
    for reply, settings in ended:
        read(alone.complete([END], max_tokens=1))  # This takes the place of the last cache.
        wanted = read(alone.complete(reply.prompt_tokens, **settings))
        assert wanted.reused_tokens == 0
        count = len(reply.tokens) if reply.finish == "cancelled" else None
        assert reply.tokens == wanted.tokens[:count]


def test_a_chat_follows_its_template_and_reuses_its_cache(generator):
    chat = generator.chat(system="Be brief.")
    first = read(chat.send("Hi <|end|>!", max_tokens=9))
    history = ["system:Be brief.", "user:Hi <|end|>!"]
    assert first.prompt_tokens == chat_ids(*history)
    assert (first.text, first.reused_tokens) == (letter_text(first.tokens), 0)
    second = read(chat.send("More?", max_tokens=9))
    history += [f"assistant:{first.text}", "user:More?"]
    assert second.prompt_tokens == chat_ids(*history)
    assert second.reused_tokens >= len(first.prompt_tokens)
    assert [f"{m['role']}:{m['content']}" for m in chat.messages[:-1]] == history

    chat.messages = chat.messages[:-1]
    again = read(chat.reply(max_tokens=9))
    assert (again.tokens, again.reused_tokens) == (second.tokens, len(second.prompt_tokens) - 1)
    del chat
    other = generator.chat(system="Be brief.", variables={"opening": "So"}).send("X", max_tokens=1)
    assert read(other).reused_tokens == len("_system:Be brief.__user:")
    assert other.prompt_tokens[-2:] == letter_ids("So")


def test_a_full_context_is_an_error_that_loses_nothing(tmp_path):
    chat = npurt.Generator(tiny_decoder(tmp_path, context=40)).chat()
    with pytest.raises(npurt.Error, match=r"context is full: the prompt has 40 tokens.* takes 40"):
        chat.send("x" * 22)
    assert chat.messages == []
    reply, pieces = chat.send("Hi"), []
    with pytest.raises(npurt.Error, match="context is full: the reply was cut off after 20 tokens"):
        pieces.extend(reply)
    assert reply.finish == "context_full"
    assert "".join(pieces) == letter_text(reply.tokens) == chat.messages[1]["content"]
    chat.messages = []
    assert read(chat.send("Hi", max_tokens=20)).tokens == reply.tokens


def test_a_new_message_cancels_the_unread_reply(generator):
    chat = generator.chat()
    first = chat.send("Hi")
    piece = next(first)
    second = chat.send("Stop.", max_tokens=3)
    assert (first.finish, first.text, list(first)) == ("cancelled", piece, [])
    first.cancel()
    assert read(second).finish == "max_tokens"
    assert [message["content"] for message in chat.messages] == ["Hi", piece, "Stop.", second.text]


def test_threads_share_batches_and_cancel_only_their_own(generator):
    rng = np.random.default_rng(0)
    prompts = [random_text(rng, 400) for _ in range(4)]
    wanted = [read(generator.complete(prompt, max_tokens=200)).tokens for prompt in prompts]
    replies = [generator.complete(prompt, max_tokens=200) for prompt in prompts]

    def cancel_some():
        for _ in range(30):
            reply = generator.complete(random_text(rng, 900))
            threading.Timer(rng.random() / 1000, reply.cancel).start()
            try:
                reply.read()
            except npurt.Error:
                assert reply.finish == "context_full"

    with ThreadPoolExecutor(5) as pool:
        cancelling = pool.submit(cancel_some)
        assert [reply.tokens for reply in pool.map(read, replies)] == wanted
        cancelling.result()
    assert all(reply.batched_tokens > 100 for reply in replies)


def test_more_replies_than_slots(generator):
    replies = [generator.complete([id % 64], max_tokens=70) for id in range(70)]
    tokens = [read(reply).tokens for reply in replies]
    assert tokens[64:] == tokens[:6]
    assert tokens[5] == read(generator.complete([5], max_tokens=70)).tokens


def test_the_tokenizer(folder, generator):
    for tokenizer in (
        generator.tokenizer,
        *map(npurt.Tokenizer, [folder, *folder.glob("[mt]*[lr].*")]),
    ):
        assert tokenizer.encode("é<|end|>") == [*letter_ids("é"), END]
    assert tokenizer.encode("<|end|>", split_special_tokens=True) == letter_ids("<|end|>")
    assert tokenizer.decode(np.array([2, END, 3])) == "ab"
    assert tokenizer.decode([2, END], skip_special_tokens=False) == "a<|end|>"
    assert (tokenizer.encode(""), tokenizer.decode([])) == ([], "")


def test_added_tokens_that_only_the_config_lists(folder):
    file, config = (
        json.loads((folder / name).read_text())
        for name in ("tokenizer.json", "tokenizer_config.json")
    )
    listed = {str(token.pop("id")): token for token in file.pop("added_tokens")}
    (folder / "tokenizer.json").write_text(json.dumps(file))

    def generator_with(tokens):
        (folder / "tokenizer_config.json").write_text(
            json.dumps(config | {"added_tokens_decoder": tokens})
        )
        return npurt.Generator(folder)

    reply = generator_with(listed).chat().send("abc", max_tokens=1)
    assert list(reply.prompt_tokens) == chat_ids("user:abc")
    with pytest.raises(npurt.Error, match="gives '<new>' the id 999"):
        generator_with(listed | {"999": {"content": "<new>"}})


def test_refusals(folder, generator):
    def refuses(message, call, *arguments):
        with pytest.raises(npurt.Error, match=message):
            call(*arguments)

    refuses("no tokens", generator.complete, "")
    refuses("token 64, which is not in the model's vocabulary", generator.complete, [3, 64])
    refuses("lone surrogate", generator.chat().send, "a\udcff")
    refuses("no message", generator.chat().reply)
    refuses("'role' and 'content'", generator.chat, [{"role": "user"}])
    refuses("'messages' is set by the chat", generator.chat(variables={"messages": []}).send, "Hi")
    refuses("not a language model", npurt.Generator, DIGITS)
    (folder / "tokenizer_config.json").unlink()
    refuses("no chat template", npurt.Generator(folder).chat().send, "Hi")
    model = onnx.load(folder / "model.onnx")
    model.graph.input.append(onnx.helper.make_tensor_value_info("pixels", 1, [1]))
    onnx.save(model, folder / "other.onnx")
    refuses("cannot feed the input 'pixels'", npurt.Generator, folder / "other.onnx")
    (folder / "tokenizer.json").unlink()
    refuses(f"no tokenizer.json.*{folder.name}", npurt.Generator, folder)
