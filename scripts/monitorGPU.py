#!/usr/bin/env python3
"""Record the GPU into GPUMetrics.csv and its plot. The same as `jetgauge record`."""

import os
import sys

try:
    from jetgauge.cli.main import main
except ImportError as error:
    sys.path.append(os.path.dirname(os.path.realpath(__file__)))
    from _environment import why_not_imported

    sys.exit(why_not_imported(error))

if __name__ == "__main__":
    main(["record"] + sys.argv[1:], prog_name="jetgauge")
