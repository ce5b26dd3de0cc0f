"""Turning what `read` is given into sources."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from activegraph_cli import Context, Error, InvalidError

from .steps import Record


def sources_of(context: Context, name: str, title: str | None, url: str | None, fresh: bool) -> list[Record]:
    """Those of one file, folder or page. A long text is several."""
    settings, is_page = context.settings, re.match("https?://", name, re.IGNORECASE)
    if (most := settings["max_source_chars"]) < 1:
        raise InvalidError("the setting max_source_chars must be at least 1")
    is_folder = name != "-" and not is_page and Path(name).is_dir()
    if is_page:
        texts = iter([_page(context, name, fresh)])
    elif is_folder:
        texts = _files(Path(name), Path(name), settings["max_read_bytes"])
    else:
        texts = iter(
            [{"title": "stdin" if name == "-" else Path(name).name, "text": _text(name, settings["max_read_bytes"])}]
        )
    given, found = {key: value for key, value in (("title", title), ("url", url)) if value}, []
    for text in texts:
        found += [text | given | {"text": part} for part in _parts(text["text"], most) if part]
        if (is_page or is_folder) and len(found) > settings["max_sources"]:
            raise InvalidError(f"{name} would be more than {settings['max_sources']} sources (max_sources)")
    if not found:
        raise InvalidError(f"{name} has no text" if is_page or is_folder else f"{name} is empty")
    return found


def _page(context: Context, url: str, fresh: bool) -> Record:
    url = url.partition("#")[0]
    if re.match("[^/]*//[^/?#]*@", url):
        raise InvalidError("a URL with a password is not read, since the log would keep it")
    answer = context.store.call(context.run, "read_page", stdin=json.dumps({"url": url}), fresh=fresh)
    if answer["exit"]:
        reason = answer["stdout"].strip() or "it took too long"
        raise (InvalidError if answer["exit"] == InvalidError.status else Error)(f"cannot read {url}: {reason}")
    return {**json.loads(answer["stdout"]), "url": re.sub(r"[<>\s]", lambda found: f"%{ord(found[0]):02X}", url)}


def _files(root: Path, folder: Path, most: int) -> Iterator[Record]:
    """Links and hidden files are passed over, since they may lead to what was not meant to be sent to a model."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__pycache__")) or path.is_symlink():
            continue
        if path.is_dir():
            yield from _files(root, path, most)
        elif path.is_file():
            try:
                yield {"title": path.relative_to(root).as_posix(), "text": _text(str(path), most)}
            except InvalidError as error:
                print(f"{error}, so it is left out.", file=sys.stderr)


def _text(name: str, most: int) -> str:
    try:
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as file:
            if len(data := file.read(most + 1)) > most:
                raise InvalidError(f"{name} is over {most} bytes (max_read_bytes)")
        return data.decode(json.detect_encoding(data)).strip()
    except OSError as cause:
        raise InvalidError(f"cannot read {name}: {cause.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidError(f"{name} is not UTF-8 text") from None


def _parts(text: str, most: int) -> Iterator[str]:
    """Each ends with a paragraph, a sentence or a word, if one ends in its second half."""
    while len(text) > most:
        ends = (text.rfind(mark, most // 2, most) + 1 for mark in ("\n\n", ". ", "\n", " "))
        cut = next(filter(None, ends), most)
        yield text[:cut].rstrip()
        text = text[cut:].lstrip()
    yield text
