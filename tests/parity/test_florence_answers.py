"""`parse` equals transformers' `post_process_generation`, on replies of any shape."""

import json
import random

import pytest

from inlaid import Processor
from inlaid.families.florence2 import TASKS
from support.families import build
from support.paths import EXTRA_MODELS

pytestmark = pytest.mark.parity

KINDS = {kind: {} for _, kind in TASKS.values()}
OWN = KINDS | {"phrase_grounding": {"banned_grounding_tokens": ["cup"]}, "ocr": {"AREA_THRESHOLD": 0.1}}
PUBLISHED = EXTRA_MODELS / "florence-2-hf/processor_config.json"
PIECES = ["cup", " a café ", "it", "the image", "two\nlines", "a < b", " ", "\n", "<s>", "</s>", "<pad>", "<od>"]
PIECES += ["<sep>", "<poly>", "</poly>"] * 2


def reply(draw):
    def piece():
        run = "".join(f"<loc_{draw.randrange(1000)}>" for _ in range(draw.choice([1, 3, 4, 4, 5, 8, 8, 13])))
        return draw.choice([run, draw.choice(PIECES)])

    return "".join(piece() for _ in range(draw.randrange(12)))


@pytest.mark.parametrize("published", [False, True])
def test_random_replies(tmp_path, published):
    from transformers import AutoProcessor

    if published and not PUBLISHED.exists():
        pytest.skip("needs Florence-2's published settings")
    config = json.loads(PUBLISHED.read_text()) if published else {"post_processor_config": OWN}
    theirs = AutoProcessor.from_pretrained(build("florence2", tmp_path / "theirs", processor_config=config))
    # A folder that has no such settings, as Microsoft's has not, is read with the published ones.
    ours = Processor.from_pretrained(
        build("florence2", tmp_path / "ours", processor_config={} if published else config)
    )
    draw, regions = random.Random(0), 0
    for _ in range(600):
        text, size = reply(draw), draw.choice([(1000, 2000), (draw.randint(1, 8000), draw.randint(1, 8000))])
        for task in [*TASKS, "<OTHER>"]:
            expected = theirs.post_process_generation(text, task=task, image_size=size)
            assert ours.parse(text, task=task, size=size) == expected, (text, task, size)
            regions += isinstance(expected[task], dict) and any(expected[task].values())
    assert regions > 1000
