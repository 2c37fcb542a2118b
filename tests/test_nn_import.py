import subprocess
import sys


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_the_package_does_not_load_torch():
    result = run(
        "import sys; from earlyfit import EarlyStopClassifier; print('torch' in sys.modules)"
    )
    assert result.stdout == "False\n"


def test_without_torch_the_error_names_the_extra():
    result = run("import sys; sys.modules['torch'] = None; import earlyfit.nn")
    assert "ModuleNotFoundError: earlyfit.nn needs PyTorch" in result.stderr
    assert 'pip install ".[torch]"' in result.stderr
