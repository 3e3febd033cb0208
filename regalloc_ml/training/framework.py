"""TensorFlow and Keras, imported quietly and made repeatable, or one message if they are missing."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import NO_ROOM

__all__ = ["Tensor", "keras", "quiet", "tf", "tf_writing", "without_variables"]

# TensorFlow has no annotations.
Tensor = Any


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Discard what native code prints, for which TensorFlow has no switch."""
    sys.stderr.flush()
    kept, sink = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(kept, 2)
        os.close(kept)
        os.close(sink)


@contextlib.contextmanager
def tf_writing(path: Path) -> Iterator[None]:
    """Name `path` if the disk refuses it. TensorFlow buries the system's words in a long text of its own."""
    try:
        yield
    except (tf.errors.OpError, OSError) as error:
        for cause in map(os.strerror, (*NO_ROOM, errno.EROFS, errno.EACCES)):
            if cause in str(error):
                raise RegallocError(f"{path}: {cause}") from None
        raise


def without_variables(function: Any) -> Any:
    """A concrete function with constants in their place. TensorFlow has no public name for this."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(function)


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN may sum in another order from run to run.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ["KERAS_BACKEND"] = "tensorflow"
try:
    with quiet():
        import keras
        import tensorflow as tf

        # The networks are too small to gain from threads or a GPU, and results would depend on them.
        # A caller that has already used TensorFlow keeps its own settings.
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(1)
            tf.config.threading.set_inter_op_parallelism_threads(1)
            tf.config.set_visible_devices([], "GPU")
except ImportError as error:
    install = "in regalloc-ml's source folder, pip install '.[train]'"
    raise RegallocError(f"this needs TensorFlow ({error}): {install}") from error
tf.get_logger().setLevel("ERROR")
