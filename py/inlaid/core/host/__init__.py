"""What the core asks of the runtime it lives in. `js/worker/services.ts` provides the same in JavaScript.

A host reports facts and moves data; the core decides and words the errors. Everything large (files, pixels,
features, KV caches) stays with the host behind a `Ref` or a `Tensor`, and lives as long as the core holds it.
Arguments and results are otherwise plain JSON data, bytes or numpy arrays, so they can cross into JavaScript.
"""

from typing import Protocol

from inlaid.core.host.files import Files
from inlaid.core.host.graphs import Graphs
from inlaid.core.host.pictures import Pictures
from inlaid.core.host.tasks import Tasks
from inlaid.core.host.tokenizers import Tokenizers


class Host(Files, Pictures, Tokenizers, Graphs, Tasks, Protocol):
    pass
