"""The prompt-update engine, under vLLM 0.15's names. It writes items of any modality into text or ids."""

from inlaid.prompt.apply import apply_text_matches, apply_token_matches, apply_updates
from inlaid.prompt.identifiers import ProcessorInputs
from inlaid.prompt.placeholders import find_mm_placeholders
from inlaid.prompt.ranges import PlaceholderFeaturesInfo, PlaceholderRange
from inlaid.prompt.search import PromptTargetMatch, iter_token_matches, replace_token_matches
from inlaid.prompt.sequences import PromptSeq, TokenizerLike
from inlaid.prompt.targets import PromptIndex, PromptIndexTargets, PromptUpdateTarget, UpdateTarget
from inlaid.prompt.updates import (
    MultiModalPromptUpdates,
    MultiModalPromptUpdatesApplyResult,
    PromptInsertion,
    PromptReplacement,
    PromptUpdate,
    PromptUpdateContent,
    PromptUpdateDetails,
    PromptUpdateInfo,
    ResolvedPromptUpdate,
    UpdateMode,
    full_groupby_modality,
)

__all__ = [
    "MultiModalPromptUpdates",
    "MultiModalPromptUpdatesApplyResult",
    "PlaceholderFeaturesInfo",
    "PlaceholderRange",
    "ProcessorInputs",
    "PromptIndex",
    "PromptIndexTargets",
    "PromptInsertion",
    "PromptReplacement",
    "PromptSeq",
    "PromptTargetMatch",
    "PromptUpdate",
    "PromptUpdateContent",
    "PromptUpdateDetails",
    "PromptUpdateInfo",
    "PromptUpdateTarget",
    "ResolvedPromptUpdate",
    "TokenizerLike",
    "UpdateMode",
    "UpdateTarget",
    "apply_text_matches",
    "apply_token_matches",
    "apply_updates",
    "find_mm_placeholders",
    "full_groupby_modality",
    "iter_token_matches",
    "replace_token_matches",
]
