import os
from contextlib import suppress

import pytest

from study.no_telemetry import isolate

# Commands under test get the environment as it was, so that they must isolate themselves.
PLAIN_ENVIRONMENT = dict(os.environ)
isolate()

# `make test-gpu` also runs where the development tools cannot be installed.
with suppress(ModuleNotFoundError):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
    settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["FAIRTRIAL_CACHE"] = PLAIN_ENVIRONMENT["FAIRTRIAL_CACHE"] = str(tmp_path_factory.mktemp("cache"))
