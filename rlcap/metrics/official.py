"""pycocoevalcap's own pipeline: its Java tokenizer, its scorers and METEOR.

Its two Java programs are started here and not by its wrappers, which write into site-packages,
misalign captions that hold a line break and wait for ever on a JVM that has stalled.
"""

import re
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor import meteor as meteor_wrapper
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer import ptbtokenizer

from rlcap.metrics.java import run_java
from rlcap.metrics.scorer import METRICS
from rlcap.runtime.errors import UserError

# Each metric's score for the whole set, and its scores for the images.
Scores = dict[str, tuple[float, list[float]]]


def official_scores(captions: Sequence[str], references: Sequence[Sequence[str]]) -> Scores:
    """Scores one caption per image."""
    candidates = java_tokenize(captions)
    lines = iter(java_tokenize(list(chain.from_iterable(references))))
    ground_truth = [list(islice(lines, len(group))) for group in references]
    if not any(map(any, ground_truth)):
        raise UserError("The references hold no words. Give references that are not empty.")
    return python_scores(candidates, ground_truth) | {"METEOR": meteor(candidates, ground_truth)}


def java_tokenize(captions: Sequence[str]) -> list[str]:
    """Each caption's tokens, joined by spaces."""
    program = ["-cp", ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR]
    program += ["edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    text = _lines([" ".join(caption.splitlines()) for caption in captions])
    folder = Path(ptbtokenizer.__file__).parent
    lines = run_java(program, _timeout(text), folder, text).split("\n")[:-1]
    if len(lines) != len(captions):
        raise UserError(
            f"The Java tokenizer gave {len(lines)} lines for {len(captions)} captions. "
            "Look for markup or control characters in them, or leave out --official."
        )
    return [
        " ".join(word for word in line.rstrip().split(" ") if word not in ptbtokenizer.PUNCTUATIONS)
        for line in lines
    ]


def python_scores(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> Scores:
    """BLEU, ROUGE-L and CIDEr of tokenized captions."""
    ground_truth = dict(enumerate(map(list, references)))
    results = {image: [caption] for image, caption in enumerate(candidates)}
    scores = [
        *zip(*Bleu().compute_score(ground_truth, results, verbose=0), strict=True),
        Rouge().compute_score(ground_truth, results),
        Cider().compute_score(ground_truth, results),
    ]
    return {
        name: (float(total), list(map(float, each)))
        for name, (total, each) in zip(METRICS, scores, strict=True)
    }


def meteor(
    candidates: Sequence[str], references: Sequence[Sequence[str]]
) -> tuple[float, list[float]]:
    """METEOR 1.5 of tokenized captions, with pycocoevalcap's settings."""
    # METEOR needs equally many references per image. It uses the best, so repeats are harmless.
    most = max(map(len, references))
    padded = _lines([group[slot % len(group)] for group in references for slot in range(most)])
    with TemporaryDirectory() as scratch:
        files = {
            Path(scratch, "candidates"): _lines(candidates),
            Path(scratch, "ground_truth"): padded,
        }
        for path, text in files.items():
            path.write_text(text, encoding="utf-8")
        program = ["-Xmx2G", "-jar", meteor_wrapper.METEOR_JAR, *map(str, files)]
        program += ["-r", str(most), "-l", "en", "-norm"]
        # Its default paraphrase path fails if the install path has a space or an accent.
        program += ["-a", "data/paraphrase-en.gz"]
        report = run_java(program, _timeout(padded), Path(meteor_wrapper.__file__).parent)
    scores = re.findall(r"^(?:Segment \d+|Final) score:\s+(\S+)", report, re.MULTILINE)
    if len(scores) != len(candidates) + 1:
        raise UserError("METEOR did not score every caption. Reinstall pycocoevalcap.")
    return float(scores[-1]), list(map(float, scores[:-1]))


def _lines(captions: Sequence[str]) -> str:
    return "".join(f"{caption}\n" for caption in captions)


def _timeout(text: str) -> float:
    """Seconds to allow: many times what METEOR, the slower program, needs on a busy machine."""
    return 300 + len(text) / 5_000
