"""What a run is given besides its config and data."""

from dataclasses import dataclass

from trainables.training.hardware import Hardware
from trainables.training.helper_models import HelperModels


@dataclass(frozen=True)
class Environment:
    hardware: Hardware
    helper_models: HelperModels
    # What the run's regularizers need. Some needs change the model, such as a generator's conditioning.
    needs: frozenset[str] = frozenset()
