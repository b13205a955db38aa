import sys

from prefect_tensorflow.cli import main

sys.exit(main())
