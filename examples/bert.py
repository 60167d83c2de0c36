"""Fill a masked word with BERT, check its embedding gradients, and fine-tune it on a text file.

For example: pullback run examples/bert.py "The capital of France is [MASK]." --text book.txt
"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from bert_model import load
from common import make_parser, positive, save_curves, start
from tqdm import trange


def fill(model, tokenizer, tokens, asked):
    logits = model(tokens, asked)
    for chances, words in zip(*logits.softmax(1).topk(5)):
        guesses = [f"{tokenizer.id_to_token(word)} {p:.3f}" for word, p in zip(words.tolist(), chances.tolist())]
        print(f"[MASK] = {', '.join(guesses)}")
    return logits


def compare_gradients(model, logits):
    """The embeddings get gradient twice over, since they also score the output. Both ways must give the same bits."""
    loss, weight = F.cross_entropy(logits, logits.argmax(1)), model.words.weight
    (plain,) = torch.autograd.grad(loss, weight, retain_graph=True)
    (graphed,) = torch.autograd.grad(loss, weight, create_graph=True)
    print(f"norm of the embedding gradient: {plain.norm().item():.4f}")
    print(f"largest change with create_graph: {(plain - graphed).abs().max().item()}")
    return plain


def masked_batch(text, tokenizer, count, length):
    """Passages with 15 per cent of their tokens hidden, where those are, and what they were."""
    passages = text[torch.randint(len(text) - length + 1, (count, 1)) + torch.arange(length)]
    hidden = torch.rand(count, length).argsort(dim=1) < max(1, round(0.15 * length))
    first, last, mask = (tokenizer.token_to_id(name) for name in ("[CLS]", "[SEP]", "[MASK]"))
    tokens = F.pad(F.pad(passages.masked_fill(hidden, mask), (1, 0), value=first), (0, 1), value=last)
    return tokens, F.pad(hidden, (1, 1)), passages[hidden]


def fine_tune(model, tokenizer, text, args):
    length = min(args.length, len(text), model.positions.num_embeddings - 2)
    probe = masked_batch(text, tokenizer, 4 * args.batch_size, length)

    def loss_on(tokens, asked, answers):
        return F.cross_entropy(model(tokens, asked), answers)

    with torch.no_grad():
        before = loss_on(*probe).item()
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=args.lr), []
    model.train()
    for _ in trange(args.steps, desc="BERT", unit="step"):
        optimizer.zero_grad()
        loss = loss_on(*masked_batch(text, tokenizer, args.batch_size, length))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    model.eval()
    with torch.no_grad():
        print(f"masked-word loss on the text: {before:.3f} -> {loss_on(*probe).item():.3f}")
    save_curves(args.out / "bert_losses.png", "loss", {"masked words": losses})


def main():
    parser = make_parser(__doc__, steps=20)
    parser.add_argument("sentence", nargs="?", default="The capital of France is [MASK].")
    parser.add_argument("--model", default="google-bert/bert-base-uncased", help="a name on the hub, or a folder")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to fine-tune on")
    parser.add_argument("--batch-size", type=positive, default=4)
    parser.add_argument("--length", type=positive, default=32, help="tokens in each training passage")
    parser.add_argument("--lr", type=float, default=5e-5)
    parser.add_argument("--save-arrays", action="store_true", help="write the logits and the gradient to bert.npz")
    args = start(parser)
    try:
        text = args.text.read_text(encoding="utf-8") if args.text else ""
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read --text: {error}")

    model, tokenizer = load(args.model)
    text = torch.tensor(tokenizer.encode(text).ids)
    if args.text and len(text) == 0:
        parser.error(f"{args.text} has no words")
    tokens = torch.tensor([tokenizer.encode(f"[CLS] {args.sentence} [SEP]").ids])
    asked = tokens == tokenizer.token_to_id("[MASK]")
    if not asked.any() or tokens.shape[1] > model.positions.num_embeddings:
        parser.error(f"the sentence needs a [MASK], and at most {model.positions.num_embeddings} tokens")

    logits = fill(model, tokenizer, tokens, asked)
    gradient = compare_gradients(model, logits)
    if args.save_arrays:
        np.savez(args.out / "bert.npz", logits=logits.detach().cpu().numpy(), gradient=gradient.cpu().numpy())
    del logits, gradient
    if args.text:
        fine_tune(model, tokenizer, text, args)
        fill(model, tokenizer, tokens, asked)


if __name__ == "__main__":
    main()
