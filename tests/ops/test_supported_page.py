import runpy
from pathlib import Path


def test_the_table_of_supported_ops_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "list_supported_ops.py"))
    page = tool["PAGE"].read_text()
    assert page == tool["updated"](page), "run tools/list_supported_ops.py"
