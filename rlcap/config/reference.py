"""Writes the config reference: python -m rlcap.config.reference > docs/config.md"""

import json
from itertools import groupby
from typing import Literal, get_args, get_origin

from rlcap.config.files import fields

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
| `quick` | `scenes` | Small networks and a few epochs. |
| `flickr8k` | Flickr8k (downloaded) | The default recipe, for a few thousand photos. |
| `coco` | COCO 2017 (downloaded) | The default recipe with wider networks, not tuned. |
| `paper` | 32,000 photos of COCO (downloaded) | The paper's recipe, on VGG16. |

With `--data`, any of them trains on your dataset, whatever its encoder.
"""


def reference() -> str:
    lines = [_INTRODUCTION]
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
            default = json.dumps(field.default).replace('"', "")
            lines.append(f"| `{key}` | `{default}` | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
