"""Random pictures, clips and conversations, drawn from a numpy generator."""

import numpy as np

from support.conversations import assistant, image, noise, text, user

TEXTS = ["What is this?", " Compare them,\n\nplease. ", "\nA café in 東京, 12345 <table>\n", "Hi", "It's a cup."]


def picture(random):
    """Noise, which shows any wrong weight or misplaced patch, with sides from 4 to 180 pixels."""
    return noise(*np.exp(random.uniform(np.log(4), np.log(180), 2)).astype(int), random)


def clip(random, frames=None):
    """A video part: frames of noise with their rate."""
    width, height = random.integers(20, 120, 2)
    frames = [noise(width, height, random) for _ in range(frames or random.integers(2, 24))]
    return {"type": "video", "video": frames, "fps": float(random.choice([1, 2.5, 4, 10]))}


def conversation(subject, random, video=False):
    """One to three turns. The first has a picture, or with `video` a clip."""
    if not subject.turns:
        pictures = [image(picture(random)) for _ in range(random.integers(subject.images) + 1)]
        return [user(*pictures, str(random.choice(TEXTS)))]
    messages = []
    for turn in range(random.integers(1, 4)):
        parts = [image(picture(random)) for _ in range(random.integers(not turn, subject.images))]
        parts += [clip(random) for _ in range(random.integers(not turn, 2) if video else 0)]
        parts += [text(str(words)) for words in random.choice(TEXTS, random.integers(1, 3))]
        messages += [user(*(parts[n] for n in random.permutation(len(parts))))]
        messages += [assistant(str(random.choice(TEXTS)))]
    return messages[:-1]
