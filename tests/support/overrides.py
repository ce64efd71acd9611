from inlaid.core.folder import Folder
from inlaid.core.text.tokenizer_overrides import overrides
from inlaid.families import choose


def overrides_for(model_type, tokenizer_config):
    """The sections of `tokenizer.json` that are replaced for a model type's family."""
    folder = Folder(None, None, model_type)
    folder.config = {"model_type": model_type}
    return overrides(choose(folder)(), tokenizer_config)
