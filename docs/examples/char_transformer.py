"""Train a small transformer to predict the next character of a text, then let it write.

The text is Python's language reference, which ships with the interpreter, unless you name a file.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", type=Path, help="a UTF-8 text of at least a few thousand characters")
parser.add_argument("--quick", action="store_true", help="a smaller net and 200 steps in place of 5,000")
options = parser.parse_args()
width, depth, context, rounds, steps = (32, 1, 16, 2, 100) if options.quick else (96, 2, 48, 10, 500)

# Topics repeat one another, so each paragraph is kept once; otherwise the held-out end would not be new.
paragraphs = dict.fromkeys(
    " ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n")
)
text = options.file.read_text(encoding="utf-8") if options.file else "\n".join(paragraphs)
alphabet, codes = np.unique(list(text), return_inverse=True)
training, held_out = np.split(codes, [len(codes) * 9 // 10])


class Block(nn.Module):
    def __init__(self, heads=4):
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.think = nn.Sequential(nn.LayerNorm(width), nn.MLP([width, 4 * width, width], "gelu"))

    def forward(self, x):
        batch, length, _ = x.shape
        query, key, value = self.project(x).reshape(batch, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(mixed.swapaxes(1, 2).reshape(x.shape))
        return x + self.think(x)


class Writer(nn.Module):
    def __init__(self):
        self.characters = nn.Embedding(len(alphabet), width)
        self.positions = nn.Parameter(tb.randn(context, width))
        self.blocks = nn.Sequential(*[Block() for _ in range(depth)], nn.LayerNorm(width))
        self.scores = nn.Linear(width, len(alphabet))

    def forward(self, codes):
        return self.scores(self.blocks(self.characters(codes) + self.positions[: codes.shape[1]]))


tb.manual_seed(0)
rng = np.random.default_rng(0)
model = Writer().astype(np.float32)
optimizer = tb.optim.AdamW(model.parameters(), lr=3e-3)


def passages(codes, *shape):
    return codes[rng.integers(len(codes) - context, size=(*shape, 1)) + np.arange(context + 1)]


def surprise(passages):
    return F.cross_entropy(model(passages[:, :-1]), passages[:, 1:], axis=-1)


@tb.compile
def step(passages):
    optimizer.zero_grad()
    loss = surprise(passages)
    loss.backward()
    optimizer.step()
    return loss


shares = np.bincount(codes) / len(codes)
print(f"{len(text):,} characters; their frequencies alone give {-shares @ np.log2(shares):.2f} bits each")
unseen = passages(held_out, 256)
for done in range(rounds):
    optimizer.lr = 3e-3 * (1 - done / rounds)
    losses = step.scan(passages(training, steps, 16))
    with tb.no_grad():
        seen_bits, unseen_bits = losses.mean() / np.log(2), surprise(unseen) / np.log(2)
    print(f"step {(done + 1) * steps:5}: {seen_bits:.2f} bits in training, {unseen_bits:.2f} held out")

written = list(held_out[:context])
with tb.no_grad():
    for _ in range(300):
        scores = model(np.array([written[-context:]]))[0, -1].numpy()
        written.append(np.argmax(scores / 0.7 + rng.gumbel(size=len(alphabet))))  # a draw at temperature 0.7
print("\n" + "".join(alphabet[written[context:]]))
