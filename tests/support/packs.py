"""Packs written for one test."""

import textwrap


def write_pack(ag, manifest="", name="guard", folder=None, head="", **modules):
    """Each keyword is a Python module of the pack."""
    path = ag.cwd / (folder or name)
    path.mkdir(exist_ok=True)
    (path / "pack.toml").write_text(f'[pack]\nname = "{name}"\nversion = "1.0.0"\n{head}\n{textwrap.dedent(manifest)}')
    for module, code in modules.items():
        (path / f"{module}.py").write_text(textwrap.dedent(code))
    return path


def load(ag, manifest="", *args, **more):
    return ag("pack-load", write_pack(ag, manifest, **more), *args).json


def policy(require, kind="prompt", actions=("update", "remove"), more=""):
    return f'[[policies]]\nkind = "{kind}"\nactions = {list(actions)}\nrequire = "{require}"\n{more}\n'


def behavior(function, match="(n:note)", more="", name="b"):
    return f'[behaviors.{name}]\non = "object.created"\nmatch = "{match}"\nfunction = "steps:{function}"\n{more}\n'


def types(ag, *args):
    return [event["type"] for event in ag.events(*args)]
