import sys

from onnx_conform.cli import main

sys.exit(main())
