"""`rlcap score` against pycocoevalcap with its Java tokenizer, each as a whole process."""

import json
import random
import string
import subprocess
import sys
from collections import defaultdict
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import Bench, Size

IMAGES = 40_000
REFERENCES = 5

# Without METEOR, SPICE and pycocotools' loader, which would all add to its time.
_PYCOCOEVALCAP = """
import json, sys
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

def tokenized(entries):
    images = {}
    for entry in entries:
        images.setdefault(entry["image_id"], []).append(entry)
    return PTBTokenizer().tokenize(images)

results = tokenized(json.load(open(sys.argv[1])))
references = tokenized(json.load(open(sys.argv[2]))["annotations"])
bleu = Bleu().compute_score(references, results, verbose=0)[0]
scores = {f"Bleu_{n}": value for n, value in enumerate(bleu, 1)}
scores["ROUGE_L"] = Rouge().compute_score(references, results)[0]
scores["CIDEr"] = Cider().compute_score(references, results)[0]
print(json.dumps(scores))
"""
# A child process inherits its parent's peak memory, so it is started from a small wrapper.
_MEASURING_WRAPPER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_RLCAP = ("-m", "rlcap", "score", "--json")


def score(bench: Bench, size: Size) -> dict[str, float]:
    """Times, their ratio, rlcap's memory and its growth from a tenth of the images to all."""
    images = _distinct_captions(_coco_captions(bench.data) if bench.data else _synthetic_captions())
    with TemporaryDirectory() as scratch:
        tenth = _write(images[: IMAGES // 10], Path(scratch, "tenth"))
        whole = _write(images, Path(scratch, "whole"))
        tenth_seconds, _, _ = _run(*_RLCAP, *tenth)
        seconds, peak_mb, scores = _run(*_RLCAP, *whole)
        official_seconds, _, official = _run("-c", _PYCOCOEVALCAP, *whole)
    return {
        "ratio": official_seconds / seconds,
        "rlcap_seconds": seconds,
        "pycocoevalcap_seconds": official_seconds,
        "rlcap_peak_mb": peak_mb,
        "tenfold_input_time_ratio": seconds / tenth_seconds,
        "largest_score_difference": max(abs(scores[name] - official[name]) for name in official),
    }


def _coco_captions(data: Path) -> list[list[str]]:
    images = defaultdict(list)
    for entry in json.loads((data / "scoring/captions_val2017.json").read_bytes())["annotations"]:
        images[entry["image_id"]].append(entry["caption"])
    return list(images.values())


def _synthetic_captions() -> list[list[str]]:
    """Captions of COCO's length, in made-up words whose frequencies follow Zipf's law."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 7))) for _ in range(9000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def caption() -> str:
        chosen = rng.choices(words, cum_weights=weights, k=rng.randint(8, 13))
        return " ".join(chosen).capitalize() + "."

    return [[caption() for _ in range(REFERENCES)] for _ in range(5000)]


def _distinct_captions(sources: list[list[str]]) -> list[list[str]]:
    """A result and the references for each image, no two alike, so that no cache can help.

    A caption starts like one of a source image's captions and ends like another, and one of its
    words is replaced by one that follows the same word somewhere in the sources.
    """
    rng = random.Random(0)
    split = [[caption.split() for caption in captions] for captions in sources]
    followers = defaultdict(list)
    for captions in split:
        for words in captions:
            for word, follower in pairwise(words):
                followers[word].append(follower)
    seen = set()

    def new_caption(captions: list[list[str]]) -> str:
        while True:
            head, tail = rng.sample(captions, 2)
            cut = rng.randint(2, 6)
            words = head[:cut] + tail[cut:]
            place = rng.randrange(1, len(words) - 1)
            words[place] = rng.choice(followers[words[place - 1]] or words)
            if (caption := " ".join(words)) not in seen:
                seen.add(caption)
                return caption

    return [
        [new_caption(split[image % len(split)]) for _ in range(1 + REFERENCES)]
        for image in range(IMAGES)
    ]


def _write(images: list[list[str]], folder: Path) -> tuple[str, str]:
    results = []
    annotations: list[dict] = []
    for image, (result, *references) in enumerate(images):
        results.append({"image_id": image, "caption": result})
        for caption in references:
            annotations.append({"image_id": image, "id": len(annotations), "caption": caption})
    listed = [{"id": image, "file_name": f"{image:012}.jpg"} for image in range(len(images))]
    folder.mkdir()
    results_file, references_file = folder / "results.json", folder / "references.json"
    results_file.write_text(json.dumps(results))
    references_file.write_text(json.dumps({"images": listed, "annotations": annotations}))
    return str(results_file), str(references_file)


def _run(*arguments: str) -> tuple[float, float, dict[str, float]]:
    """The seconds, the peak megabytes and the scores of one Python process."""
    done = subprocess.run(
        [sys.executable, "-c", _MEASURING_WRAPPER, sys.executable, *arguments],
        capture_output=True,
        check=True,
        text=True,
    )
    *scores, seconds, peak_kib = done.stdout.splitlines()
    return float(seconds), int(peak_kib) * 1024 / 1e6, json.loads("".join(scores))
