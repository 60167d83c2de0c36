"""Python runs this at startup in every process below `pullback run`, which puts this folder on PYTHONPATH."""

import importlib.util
import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))


def install_aliases() -> None:
    # Loaded by path, so that a process which never imports torch does not import pullback either.
    spec = importlib.util.spec_from_file_location(
        "pullback._runner.aliases", os.path.join(os.path.dirname(FOLDER), "aliases.py")
    )
    assert spec is not None and spec.loader is not None
    aliases = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(aliases)
    aliases.install()


def run_shadowed_sitecustomize() -> None:
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != FOLDER]
    install_aliases()
    run_shadowed_sitecustomize()
