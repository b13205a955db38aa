"""Test scores of word2vec, seq2seq and ctc on public data, with default models."""

import csv
import gzip
import os
import random
import time

from harness import run_cases, run_steps, spec_of
from PIL import Image, ImageDraw, ImageFont

# Debian's packages fonts-dejavu-core, fonts-freefont-ttf and fonts-liberation.
FONTS = ["DejaVuSans", "DejaVuSerif-Bold", "DejaVuSansMono", "FreeSerifItalic", "FreeSans", "LiberationSerif-Regular"]


def score(root, name, **settings):
    result, seconds = run_steps(spec_of(root, name, **settings))
    metrics = ", ".join(f"{metric} {value:.4f}" for metric, value in result.metrics.items())
    rows = f"{result.rows.test:,} test rows ({result.rows.rejected} rows rejected)"
    print(f"{name}: {metrics} on {rows}, {seconds:.0f} s", flush=True)
    return seconds


def word2vec(data, root):
    from gensim.models import Word2Vec
    from gensim.utils import simple_preprocess

    corpus, lists = data / "wordnet-glosses/glosses.txt.gz", data / "word-benchmarks"
    tests = {"similarity": lists / "wordsim353.tsv", "analogies": lists / "questions-words.txt"}
    ours = score(root, "word2vec", data={"train": corpus}, model="word2vec", evaluate=tests)
    short = score(root, "two-epochs", data={"train": corpus}, model="word2vec", evaluate=tests, train={"epochs": 2})
    started = time.perf_counter()
    with gzip.open(corpus, "rt") as lines:
        sentences = [simple_preprocess(line, min_len=1) for line in lines]
    vectors = Word2Vec(sentences, vector_size=100, sg=1, epochs=5, workers=os.cpu_count()).wv
    peer = time.perf_counter() - started
    similarity = vectors.evaluate_word_pairs(tests["similarity"])[1][0]
    print(f"gensim: similarity {similarity:.4f}, {peer:.1f} s with reading")
    print(f"ours takes {ours / peer:.2f} times that, and with two epochs {short / peer:.2f}")


def cmudict(data, root):
    names = {"train": "train", "validation": "dev", "test": "test"}
    files = {split: data / f"cmudict/{name}.tsv" for split, name in names.items()}
    score(root, "cmudict", data=files, target="phones", model="seq2seq", train={"max_seconds": 1200})


def tatoeba(data, root):
    """The time limit leaves room for the other steps within 30 minutes."""
    files = {"train": data / "tatoeba-en-fr/pairs.tsv.gz"}
    score(root, "tatoeba", data=files, target="french", model="seq2seq", train={"max_seconds": 1500})


def rendered_lines(data, root):
    """Up to six words from each of 10,000 glosses. No text is in two rows, so the test's texts are unseen."""
    random.seed(0)
    with gzip.open(data / "wordnet-glosses/glosses.txt.gz", "rt") as glosses:
        texts = sorted({" ".join(gloss.split()[: random.randint(1, 6)]) for gloss in glosses})
    fonts = [ImageFont.truetype(f"{name}.ttf", size) for name in FONTS for size in range(22, 29)]
    with open(root / "lines.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "text"])
        for number, text in enumerate(random.sample(texts, 10_000)):
            font = random.choice(fonts)
            image = Image.new("L", (round(font.getlength(text)) + 12, 40), random.randint(180, 255))
            ImageDraw.Draw(image).text((random.randint(2, 8), random.randint(0, 6)), text, random.randint(0, 90), font)
            image.save(root / f"{number}.png")
            writer.writerow([f"{number}.png", text])
    score(root, "rendered", data={"train": root / "lines.csv"}, target="text", model="ctc", train={"max_seconds": 180})


def ocr_lines(data, root):
    score(root, "ocr-lines", data={"train": data / "ocr-lines/lines.tsv"}, target="text", model="ctc")


if __name__ == "__main__":
    run_cases(__doc__, [word2vec, cmudict, tatoeba, rendered_lines, ocr_lines])
