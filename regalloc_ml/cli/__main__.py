"""`python -m regalloc_ml.cli` is `regalloc-ml`, for where the scripts folder is not on PATH."""

import sys

from regalloc_ml.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
