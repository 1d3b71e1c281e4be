"Hands the requirements and commands in settings.ini to setuptools."

from configparser import ConfigParser
from pathlib import Path

from setuptools import setup

settings = ConfigParser(default_section="unused")
settings.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")


def lines(text: str) -> list[str]:
    return text.strip().splitlines()


extras = {name: lines(text) for name, text in settings["extras"].items()}
extras["dev"] = [requirement for group in extras.values() for requirement in group]

setup(
    install_requires=lines(settings["DEFAULT"]["requirements"]),
    extras_require=extras,
    entry_points={
        "console_scripts": lines(settings["DEFAULT"]["console_scripts"]),
        "nbdev": ["corr_ood=corr_ood._modidx:d"],
    },
)
