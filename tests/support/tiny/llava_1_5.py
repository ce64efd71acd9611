from support.checkpoints import tiny_llava
from support.tiny import Tiny

CHECKPOINTS = {"llava-1.5": Tiny(tiny_llava)}
