"""A build backend that needs no other package. Its wheel has a stand-in for each of the four tools."""

import zipfile
from pathlib import Path

NAME = "aws_cfn_bootstrap-2.0"
TOOLS = ("cfn-init", "cfn-hup", "cfn-signal", "cfn-get-metadata")


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    name = f"{NAME}-py3-none-any.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        wheel.writestr("standin.py", "def main() -> None:\n    print('stand-in')\n")
        wheel.write("PKG-INFO", f"{NAME}.dist-info/METADATA")
        wheel.writestr(f"{NAME}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        scripts = "".join(f"{tool} = standin:main\n" for tool in TOOLS)
        wheel.writestr(f"{NAME}.dist-info/entry_points.txt", f"[console_scripts]\n{scripts}")
        wheel.writestr(f"{NAME}.dist-info/RECORD", "")
    return name
