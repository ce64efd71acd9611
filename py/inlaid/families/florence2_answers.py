"""Florence-2's replies as boxes, polygons and labels, equal to transformers' `post_process_generation`.

A reply gives each coordinate as a token `<loc_N>`: the Nth of 1,000 bins along the picture's width or height.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

Kind = Literal[
    "pure_text",
    "ocr",
    "bboxes",
    "description_with_bboxes",
    "phrase_grounding",
    "polygons",
    "description_with_polygons",
    "description_with_bboxes_or_polygons",
]

BINS = 1000
_LOCATION = r"<loc_\d{1,9}>"
_OUTLINE = f"{_LOCATION}|<sep>|</?poly>"
_LINE = "(.+?)" + r"<loc_(\d{1,9})>" * 8

# Phrases that name nothing to point at, for folders that list none.
_VAGUE = (
    "I,me,mine,you,your,yours,he,him,his,she,her,hers,it,its,we,us,our,ours,they,them,their,theirs,one,oneself,myself,"
    "yourself,himself,herself,itself,ourselves,yourselves,themselves,this,that,these,those,who,whom,whose,which,what,"
    "all,another,any,anybody,anyone,anything,each,everybody,everyone,everything,few,many,nobody,none,several,some,"
    "somebody,someone,something,each other,one another,the image,image,images,the,a,an,a group,other objects,lots,a set"
)


def parse(reply: str, kind: Kind, size: tuple[int, int], config: Mapping[str, Any]) -> Any:
    """`size` is the picture's width and height, and `config` is the folder's for this kind of answer."""
    text = reply.replace("<s>", "").replace("</s>", "")
    if kind == "pure_text":
        return text.strip()
    text = text.replace("<pad>", "")
    match kind:
        case "ocr":
            return _columns(list(_lines(text, size, config)), "quad_boxes", "labels")
        case "bboxes" | "description_with_bboxes":
            return _columns(_boxes(text, size, labelled=kind != "bboxes"), "bboxes", "labels")
        case "phrase_grounding":
            vague = config.get("banned_grounding_tokens", ()) if config else _VAGUE.split(",")
            return _columns(_boxes(text, size, labelled=True, vague=vague), "bboxes", "labels")
        case "polygons" | "description_with_polygons":
            return _columns(list(_shapes(text, size, labelled=kind != "polygons")), "polygons", "labels")
    boxes, shapes = ([], list(_shapes(text, size, True))) if "<poly>" in text else (_boxes(text, size, True), [])
    return _columns(boxes, "bboxes", "bboxes_labels") | _columns(shapes, "polygons", "polygons_labels")


def _columns(found: list[tuple[Any, str]], regions: str, labels: str) -> dict[str, list[Any]]:
    return {regions: [region for region, _ in found], labels: [label for _, label in found]}


def _pixels(bins: list[str], size: tuple[int, int]) -> list[int]:
    """Each whole pair of bins as x and y: the bin's middle in float32, rounded down."""
    points = np.array(bins[: len(bins) // 2 * 2], np.float32).reshape(-1, 2)
    scaled = (points + np.float32(0.5)) * np.array([side / BINS for side in size], np.float32)
    return [int(value) for value in scaled.ravel()]


def _bins(text: str) -> list[str]:
    return re.findall(r"<loc_(\d+)>", text)


def _regions(text: str, token: str, labelled: bool) -> list[str]:
    """Each run of four or more tokens, with the text before it if that is its label."""
    return re.findall(f"{'[^<]+' if labelled else ''}(?:{token}){{4,}}", text)


def _label(region: str) -> str | None:
    """None for one that has a line break, whose region is passed over."""
    label, *rest = re.split("<loc_|<poly>", region.lstrip(), maxsplit=1)
    return label.strip() if rest and "\n" not in label else None


def _boxes(text: str, size: tuple[int, int], labelled: bool, vague: Any = ()) -> list[tuple[list[int], str]]:
    found = []
    for region in _regions(text, _LOCATION, labelled):
        label, bins = _label(region), _bins(region)
        if label is not None and label not in vague:
            plain = label.encode("ascii", "ignore").decode()
            found += [(_pixels(bins[at : at + 4], size), plain) for at in range(0, len(bins) - 3, 4)]
    return found


def _shapes(text: str, size: tuple[int, int], labelled: bool) -> Iterator[tuple[list[list[int]], str]]:
    """Each object's polygons, between which a reply has `<sep>`."""
    for region in _regions(text, _OUTLINE, labelled):
        if (label := _label(re.sub(f"^{_LOCATION}", "", region))) is None:
            continue
        enclosed = "<poly>" in region and "</poly>" in region
        for shape in re.findall("<poly>(.*?)</poly>", region) if enclosed else [region]:
            if outlines := re.findall(f"((?:{_LOCATION})+)(?:<sep>|$)", shape):
                yield [_pixels(_bins(outline), size) for outline in outlines], label


def _lines(text: str, size: tuple[int, int], config: Mapping[str, Any]) -> Iterator[tuple[list[int], str]]:
    settings = {name.lower(): value for name, value in config.items()}
    for words, *bins in re.findall(settings.get("pattern") or _LINE, text):
        corners = _pixels(bins, size)
        x, y = corners[0::2], corners[1::2]
        # transformers sums over three of the four sides, and thresholds were chosen against that.
        area = abs(sum(x[n] * y[n + 1] - x[n + 1] * y[n] for n in range(3))) / 2
        if area >= size[0] * size[1] * settings.get("area_threshold", 0):
            yield corners, words.strip()
