"""Finds the shipped configs by name."""

from pathlib import Path

_FOLDER = Path(__file__).parent.parent / "configs"


def shipped() -> dict[str, Path]:
    """Each config by its name, such as `char_rnn` or `tuned/multi30k_rnn`."""
    paths = sorted([*_FOLDER.glob("*.yaml"), *_FOLDER.glob("tuned/*.yaml")])
    return {path.relative_to(_FOLDER).with_suffix("").as_posix(): path for path in paths}


def located(config: str) -> str:
    """A file of the user's, or else the shipped config of that name."""
    name = config.removeprefix("configs/").removesuffix(".yaml")
    return str(shipped()[name]) if name in shipped() and not Path(config).is_file() else config
