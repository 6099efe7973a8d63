"""The dataset card: README.md of an export, with the header that the Hugging Face Hub reads."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from ispw_tools.curate.formats import ZRR_BLACK_DN, ZRR_WHITE_DN, hub_split
from ispw_tools.curate.layouts import bundled_layouts
from ispw_tools.curate.leaks import shared_sources
from ispw_tools.curate.publishing import Publication, Sample
from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.summary import by_split

_SETTINGS = ("align", "size", "stride", "ev", "phone_srgb", "denoiser", "tone_model")
_TALLIED = ("raw_camera", "target_camera", "illuminant_by", "toned_by", "target_by")
_MAKERS = {
    "illuminant_by": {
        "marks": "measured in white patches that annotators marked",
        "automatic": "estimated by an algorithm, not by a person",
    },
    "target_by": {
        "automatic": "finished with automatic sliders, not by a person",
        "sliders": "finished with sliders that an annotator set",
        "editor": "finished in a photo editor",
    },
}
_PICTURES = {
    "crops": {
        "raw": "The RGGB mosaic, as the sensor lies. Scale it by (value − black_dn) / (white_dn − black_dn).",
        "target": "sRGB, in the RAW's geometry.",
        "mask": "255 where the target can be trusted.",
    },
    "night": {
        "raw": "The denoised mosaic in the pattern `cfa`, as the sensor lies, or linear camera RGB. Scale it "
        "by (value − black_dn) / (white_dn − black_dn). `illuminant` is its light: R, G, B, with green 1.",
        "toned": "16-bit sRGB, upright: balanced, colour-corrected and tone-mapped.",
        "target": "8-bit sRGB, upright.",
    },
}
_USE = {
    "zrr": f"""\
`<split>/huawei_raw/N.png` and `<split>/canon/N.jpg` are laid out as in Zurich RAW to RGB, whatever the
cameras were. `<split>/samples.jsonl` holds the facts of each N.

- RAW values are mapped to 10 bits, with black at {ZRR_BLACK_DN} and white at {ZRR_WHITE_DN}, and rounded.
- Targets are named .jpg, as the loaders ask, but hold lossless PNG data. OpenCV, Pillow and imageio
  go by the content.
- PyNET and LiteISPNet have Zurich's counts and its side of 448 written into them. Set these to the
  figures above.""",
    "webdataset": """\
```python
import glob, webdataset

shards = sorted(glob.glob("data/{split}-*.tar"))
sample = next(iter(webdataset.WebDataset(shards, shardshuffle=False).decode("rgb8")))
raw, facts = sample["raw.npy"], sample["json"]
```

16-bit pictures are `.npy` arrays, so that no decoder cuts them to 8 bits. The others are `.png`.""",
    "hf": """\
```python
import datasets, numpy

sample = datasets.load_dataset("path/to/this/folder", split="{split}")[0]
```

`numpy.asarray` of a picture keeps its depth. Pillow cannot hold 16-bit RGB, so such a picture is the bytes
of a PNG file, in a column that ends in `_png`. Read it with
`cv2.imdecode(numpy.frombuffer(content, "uint8"), cv2.IMREAD_UNCHANGED)[..., ::-1]`.""",
}


class Card:
    """Counts the samples that were really written, and describes them."""

    def __init__(self, publication: Publication) -> None:
        self._publication = publication
        self.counts: Counter[str] = Counter()
        self._members: dict[tuple[str, str], set[str | None]] = defaultdict(set)
        self._pictures: set[str] = set()
        self._tallies: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, sample: Sample) -> None:
        self.counts[sample.split] += 1
        for name in ("capture_id", "scene"):
            self._members[sample.split, name].add(sample.facts[name])
        for name in filter(sample.facts.get, _TALLIED):
            self._tallies[name][sample.facts[name]] += 1
        for annotator in sample.facts.get("annotators") or []:
            self._tallies["annotators"][annotator] += 1
        self._pictures.update(sample.pictures)
        if size := sample.pictures["raw"].size:
            self._tallies["size"]["{}×{}".format(*size)] += 1

    def text(self, form: str, title: str | None, licence: str | None) -> str:
        kind, splits = self._publication.dataset.kind, list(by_split(self.counts))
        title = title or {"crops": "Aligned RAW and sRGB pairs", "night": "Labelled RAW frames"}[kind]
        header = {
            "pretty_name": title,
            "license": licence or "unknown",
            "task_categories": ["image-to-image"],
        }
        lines = ["---", *(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in header.items())]
        if form != "zrr":
            lines += ["configs:", "- config_name: default", "  data_files:"]
            lines += [f"  - {{split: {name}, path: data/{name}-*}}" for name in map(hub_split, splits)]
        lines += [
            "---",
            "",
            f"# {_plain(title)}",
            "",
            "Training data for learned camera ISPs, exported by ispw-tools.",
        ]
        sections = {
            "Samples": self._samples(splits),
            "Pictures": (f"- `{n}`: {text}" for n, text in _PICTURES[kind].items() if n in self._pictures),
            "Use": [_USE[form].replace("{split}", hub_split(splits[0]))],
            "Cameras": [f"- RAW: {self._tally('raw_camera')}"]
            + [f"- Target: {self._tally('target_camera')}"] * (kind == "crops"),
            "Who or what made the labels": self._makers(),
            "Settings": self._settings(),
            "Licence": [
                _plain(licence) if licence else "None is stated, so no right to use this data is given."
            ],
        }
        for heading, section in sections.items():
            if body := list(section):
                lines += ["", f"## {heading}", "", *body]
        return "\n".join([*lines, ""])

    def _samples(self, splits: list[str]) -> Iterator[str]:
        yield from ("| Split | Samples | Captures | Scenes |", "|---|--:|--:|--:|")
        for split in splits:
            captures, scenes = (len(self._members[split, name] - {None}) for name in ("capture_id", "scene"))
            cells = (self.counts[split], captures, 0 if self._publication.imported else scenes)
            yield f"| {split} | {' | '.join(f'{count:,}' if count else 'unknown' for count in cells)} |"
        yield ""
        yield f"RAW sizes, with the number of samples: {self._tally('size')}."
        if any(shared_sources(self._publication.captures.values())):
            yield "**Some scenes are in more than one split, which flatters scores.**"
        elif not self._publication.imported:
            yield "Captures that were found to show one scene are in one split."

    def _makers(self) -> Iterator[str]:
        dataset = self._publication.dataset
        if imported := dataset.info.get("imported"):
            told = self._publication.names or imported["layout"] in bundled_layouts()
            origin = _plain(imported["title"]) if told else "another dataset"
            yield f"- The pictures and labels were imported from {origin}. Its authors' terms apply."
            if imported["hidden_from_xy"]:
                yield "- The corner of each RAW that holds a calibration target is set to 0."
        elif dataset.kind == "crops":
            yield "- Targets are a second camera's photos, aligned and filtered automatically."
        else:
            for name, subject in (("illuminant_by", "Illuminants"), ("target_by", "Targets")):
                yield from (
                    f"- {subject} {_MAKERS[name][by]}: {n:,}." for by, n in self._tallies[name].items()
                )
            yield f"- Tone mapping: {self._tally('toned_by')}."
        if self._tallies["annotators"]:
            yield f"- Annotators: {self._tally('annotators')}."
        if reviews := dataset.decisions.values(REVIEW):
            yield f"- Crops or captures that were kept or rejected in review: {len(reviews):,}."

    def _settings(self) -> Iterator[str]:
        settings = self._publication.dataset.info["settings"]
        shown = {name: settings[name] for name in _SETTINGS if name in settings} | settings.get("limits", {})
        return (f"- `{name}`: {_plain(str(value))}" for name, value in shown.items())

    def _tally(self, name: str) -> str:
        commonest = self._tallies[name].most_common()
        return ", ".join(f"{_plain(value)} ({count:,})" for value, count in commonest[:20]) + (
            " and others" if commonest[20:] else "" if commonest else "unknown"
        )


def _plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*_\[\]<>|#&!~])", r"\\\1", " ".join(text.split()))
