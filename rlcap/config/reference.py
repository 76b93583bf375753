"""Writes the config reference: python -m rlcap.config.reference > docs/config.md"""

import json
from itertools import groupby
from typing import Literal, get_args, get_origin

from rlcap.config.files import fields, read_settings

_INTRODUCTION = """\
# Config reference

<!-- Generated from rlcap/config/settings.py by `python -m rlcap.config.reference`. -->

`train` and `tune` take a YAML file or the name of one in `tune_configs/`, and then `key=value`
overrides, whose values are YAML too. What neither sets has the default below. Relative paths start
at the working directory. A file may have up to 100,000 bytes.

```yaml
seed: 1
schedule:
  adversarial_epochs: 5
policy.samples: 8       # dotted keys work in a file too
```

| name | data | what it is |
|---|---|---|
| `quick` | `scenes` | A small LSTM and a few epochs. |
| `vlm` | none | The recipe of [the pre-trained generator](pretrained.md). |
| `flickr8k` | Flickr8k (downloaded) | The LSTM's recipe, for a few thousand photos. |
| `coco` | COCO 2017 (downloaded) | The LSTM's recipe with wider networks, not tuned. |
| `paper` | 32,000 photos of COCO (downloaded) | The paper's recipe, on VGG16. |

With `--data`, the LSTM's configs train on any dataset, whatever its encoder. With no config, the
dataset's encoder chooses between `vlm` and `flickr8k`. Where the pre-trained generator has another
default, the tables give it after `vlm`.
"""


def reference() -> str:
    lines, of_vlm = [_INTRODUCTION], read_settings("vlm")
    for section, members in groupby(fields(), lambda field: field[0].rpartition(".")[0]):
        lines += [
            f"## {section or 'Top level'}",
            "",
            "| key | default | meaning |",
            "|---|---|---|",
        ]
        for key, field in members:
            meaning = " ".join(str(field.description).split())
            if get_origin(field.annotation) is Literal:
                meaning += f" One of `{'`, `'.join(get_args(field.annotation))}`."
            default = _code(field.default)
            if of_vlm.get(key, field.default) != field.default and not key.startswith("search."):
                default += f"; vlm {_code(of_vlm[key])}"
            lines.append(f"| `{key}` | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


def _code(value: object) -> str:
    return "`" + json.dumps(value).replace('"', "") + "`"


if __name__ == "__main__":
    print(reference(), end="")
