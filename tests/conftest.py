import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("rlcap", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("rlcap")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real photos, captions and scoring files."""
    folder = os.environ.get("RLCAP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("RLCAP_TEST_DATA does not name a folder of real data")
    return Path(folder).resolve()
