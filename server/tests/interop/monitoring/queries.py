"""Prints each query of a Grafana dashboard on a line, with values for its variables."""

import json
import sys
from pathlib import Path
from string import Template

VARIABLES = {"job": "skidway", "instance": ".*", "__rate_interval": "1m"}

for panel in json.loads(Path(sys.argv[1]).read_text())["panels"]:
    for target in panel.get("targets", []):
        print(Template(target["expr"]).substitute(VARIABLES))
