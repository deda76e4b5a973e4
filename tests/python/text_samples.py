"""Seeded mixes of scripts, emoji, code and white space."""

import random

# ruff: noqa: RUF001
PROSE = [
    "The quick brown fox doesn't jump; it's I'LL we'Ve they'd O'Neil's. Do not, I do not ' mind !",
    "Größere Straßen, ẞ naïve café Ångström İstanbul ıslak ǅungla ſ 'ſ œuvre ¿qué? ¡sí!",
    "e\u0301 a\u0323\u0307 a\u0307\u0323 \u212b \u0344 q\u0307\u0323 ﬁﬃ",
    "½ ² ① Ⅻ ㌀ ﷺ ｶﾞ Ｆｕｌｌ ™ … ´",
    "Съешь ещё этих булок. ΟΔΥΣΣΕΥΣ ὈΔΥΣΣΕΎΣ λόγος Հայերեն ქართული ᏣᎳᎩ",
    "我能吞下玻璃而不伤身体。「引用」、いろはにほへと カタカナー 𠮷野家 豈 \U0002b820",
    "다람쥐 헌 쳇바퀴 \u1112\u1161\u11ab \uac00\u11a7 ㄱㅏ",
    "مرحبًا بالعالم ١٢٣، שָׁלוֹם नमस्ते दुनिया। क़ि বাংলা தமிழ் สวัสดีครับ น้ำ မြန်မာ ሰላም",
    "😀 👩‍👩‍👧‍👦 👍🏽 🇩🇪🇫🇷 ❤️ 1️⃣ ©️ 🫨 🫩 ∑∞≠ → €£¥ 𝔘𝔫𝔦 ▁ ▁▁x Ġ",
    "def f(x_1, *args):\n\treturn {'a': [x**2 for x in y]}  # ok\r\n</div> a->b::c != 0x1F; //",
    "1 12 123 1234 1234567890 3.14159 -1e-9 1,000,000 2024-01-02 a1b22c333 $5 50% https://a.b/c?d=e",
    "<s> </s> <unk> [CLS] [MASK] <mask> <|endoftext|> <|im_start|> <0x41> ##ing </w>",
]
WORDS = [word for line in PROSE for word in line.split(" ")]
SPACES = [" "] * 12 + ["", "", "", "  ", "    ", "\n", "\n\n", "\r\n", " \n ", "\t", "\r"]
ODD = "\0\x01\x0b\x0c\x1c\x1f\x7f\x85\xa0\xad"
ODD += "\u1680\u180e\u2003\u200b\u200d\u2028\u202f\u3000\ufeff\ufffd"


def mixed_text(rng, words, extra=()):
    parts = [rng.choice(SPACES) if rng.random() < 0.3 else ""]
    for _ in range(words):
        chance = rng.random()
        word = rng.choice(extra if extra and chance < 0.15 else WORDS)
        if chance > 0.9:
            word = word[rng.randrange(len(word) + 1) :]
        parts += [word, rng.choice(ODD if rng.random() < 0.06 else SPACES)]
    return "".join(parts[: len(parts) - rng.randrange(2)])


def mixed_texts(count, extra=(), seed=0):
    rng = random.Random(seed)
    fixed = ["", " ", "  ", "\n", "a", " a", "a ", *PROSE]
    return fixed + [mixed_text(rng, rng.choice([1, 2, 5, 20]), extra) for _ in range(count)]
