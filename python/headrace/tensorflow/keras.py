"""``headrace.keras`` under Horovod's other name for it, since ``tf.keras`` is Keras 3."""

import sys

from .. import keras
from ..keras import *  # noqa: F403

sys.modules[__name__] = keras
sys.modules[f"{__name__}.callbacks"] = keras.callbacks
sys.modules[f"{__name__}.elastic"] = keras.elastic
sys.modules[f"{__name__}.core"] = keras.core
