#!/usr/bin/env python3
"""Turn a Prometheus range into GPUMetrics.csv and its plot. The same as `jetgauge export`."""

import os
import sys

try:
    from jetgauge.cli.main import main
except ImportError as error:
    sys.path.append(os.path.dirname(os.path.realpath(__file__)))
    from _environment import why_not_imported

    sys.exit(why_not_imported(error))

if __name__ == "__main__":
    main(["export"] + sys.argv[1:], prog_name="jetgauge")
