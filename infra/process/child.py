"""The child's side: hold one object, and call its methods as the parent asks."""

import gc
import traceback
from multiprocessing.connection import Connection
from typing import Any

from zoosmith.infra.errors import ChildFailure
from zoosmith.infra.process.spawning import exit_with_parent


def serve(parent: Connection) -> None:
    instance: Any = None
    while True:
        is_method, function, arguments, expected = parent.recv()
        try:
            if is_method:
                parent.send((function(instance, *arguments), None))
            else:
                instance = None
                gc.collect()
                gc.freeze()  # what is left is modules, and going through them again takes longer than a small model
                instance = function(*arguments)
                parent.send((None, None))
        except expected as error:
            parent.send((None, error))
        except Exception as error:
            cause = "memory ran out" if isinstance(error, MemoryError) else f"{type(error).__name__}: {error}"
            failure = ChildFailure(" ".join(cause.split()))
            failure.add_note(traceback.format_exc())
            parent.send((None, failure))


if __name__ == "__main__":
    serve(Connection(exit_with_parent()))
