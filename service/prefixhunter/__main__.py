"""`python -m prefixhunter`."""

import sys

from prefixhunter.cli.main import main

sys.exit(main())
