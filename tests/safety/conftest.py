from pathlib import Path

import pytest
from PIL import Image

from tests.cli.conftest import cli, files  # noqa: F401


@pytest.fixture
def side_inputs(cli):  # noqa: F811
    Path("build.log").write_text("[E] [TRT] getPluginCreator could not find plugin Mish version 1\n")
    Image.new("RGB", (32, 32), "orange").save("frame.png")
