"""`python -m conformance --suite PATH`, or `scipy`, `sklearn`, `onnx`, `extra` or `xarray`."""

import importlib
import sys

_COMMANDS = {"scipy": "scipy_tests", "sklearn": "sklearn_checks", "onnx": "onnx_nodes"}
_COMMANDS |= {"extra": "extra_tests", "xarray": "xarray_operations"}


def main(argv: list[str]) -> int:
    """Run the command that `argv` starts with; the official suite if it names none."""
    module, rest = (
        (_COMMANDS[argv[0]], argv[1:]) if argv and argv[0] in _COMMANDS else ("suite", argv)
    )
    status: int = importlib.import_module(f"conformance.{module}").main(rest)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
