import sys
from pathlib import Path

# labels/ is no installed package.
sys.path.append(str(Path(__file__).parents[2]))
