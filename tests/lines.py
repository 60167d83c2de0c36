"""Checking that an error names the test's own lines."""

import inspect
import os
import re


def here():
    return inspect.currentframe().f_back.f_lineno


def assert_names(error, *lines):
    file = re.escape(os.path.basename(inspect.currentframe().f_back.f_code.co_filename))
    for line in lines:
        assert re.search(rf"{file}:{line}\b", str(error.value)), error.value
