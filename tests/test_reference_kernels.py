"""The kernels for RMS norm and layer norm, and Pallas's overruns, in real workers.

WEIGHTCHECK_TEST_DEVICE=cuda runs the same tests on a GPU.
"""

from dataclasses import replace

import numpy as np
import pytest
from support import run_script
from test_kernels import EXECUTED, built_in, examined, loaded_on, own, without_a_gpu  # noqa: F401

from weightcheck.properties.case import Case
from weightcheck.properties.checks.accuracy import matches_oracle
from weightcheck.properties.trial import Trial
from weightcheck.reproduce.scripts import standalone_script

pytestmark = pytest.mark.slow
