from rig.daemon import binary
from rig.process import REPOSITORY, run


def names(folder, pattern="*"):
    return {str(path.relative_to(folder)) for path in folder.rglob(pattern) if path.is_file()}


def test_the_binary_carries_every_module_and_formula(tmp_path):
    run([binary(), "export-salt", tmp_path])
    modules = {name for name in names(REPOSITORY / "states", "*.py") if name.startswith("_")}
    assert "_states/kube_upgrade/__init__.py" in modules
    assert names(tmp_path) == modules | names(REPOSITORY / "formulas")
