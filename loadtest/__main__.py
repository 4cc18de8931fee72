"""`python -m loadtest [PART] [OPTIONS]`. A part is any module here that has `main(argv) -> int`."""

import os
import pkgutil
import sys
from importlib import import_module

import loadtest
from loadtest.report import Failed


def _dispatch(argv: list[str]) -> int:
    modules = [module.name for module in pkgutil.iter_modules(loadtest.__path__) if module.name[0] != "_"]
    asks_help = argv[:1] in (["-h"], ["--help"])
    name, *options = argv if argv and not argv[0].startswith("-") else ["throughput", *argv]
    if not asks_help and name in modules and hasattr(part := import_module(f"loadtest.{name}"), "main"):
        return int(part.main(options))
    out = sys.stdout if asks_help else sys.stderr
    print("Usage: python -m loadtest [PART] [--help]. Without a part, throughput runs.\n", file=out)
    for name in modules:
        if hasattr(part := import_module(f"loadtest.{name}"), "main"):
            print(f"  {name:12}", (part.__doc__ or "").strip().partition("\n")[0], file=out)
    return 0 if asks_help else 2


if __name__ == "__main__":
    # Default settings are what is measured, and load must never reach the Redis of a real installation.
    for variable in [name for name in os.environ if name.startswith("ALLOCATOR_")]:
        del os.environ[variable]
    try:
        sys.exit(_dispatch(sys.argv[1:]))
    except Failed as failure:
        sys.exit(f"The benchmark failed: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
