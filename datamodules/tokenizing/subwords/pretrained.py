"""Opens a pretrained tokenizer with its own special tokens. No code that comes with it is ever run."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...basics.errors import DataError
from ..base import Tokenizer
from .sentencepiece import SentencePieceTokenizer
from .tokenizer import SubwordTokenizer

Files = Callable[[str], Path | None]
"""Finds one of a tokenizer's files by its name."""

_CONFIG_KEYS = {"pad": ("pad",), "unk": ("unk",), "bos": ("bos", "cls"), "eos": ("eos", "sep")}
_USUAL_SPELLINGS = {
    "pad": ("<pad>", "[PAD]", "<|pad|>", "<|padding|>"),
    "unk": ("<unk>", "[UNK]"),
    "bos": ("<s>", "<bos>", "[BOS]", "[CLS]", "<|begin_of_text|>", "<|startoftext|>"),
    "eos": ("</s>", "<eos>", "[EOS]", "[SEP]", "<|end_of_text|>", "<|endoftext|>"),
}


def from_hub(name: str) -> Tokenizer:
    return _from_files(name, _on_the_hub(name), f"hf:{name}")


def from_folder(folder: Path) -> Tokenizer:
    return _from_files(str(folder), _in_folder(folder), str(folder))


def from_definition(text: str, folder: Path | None = None) -> Tokenizer:
    """From a tokenizer.json's text, and the folder with its config files if it has one."""
    import tokenizers

    files = _in_folder(folder) if folder else lambda _: None
    return _described(tokenizers.Tokenizer.from_str(text), _configured_spellings(files), files)


def from_object(given: Any) -> Tokenizer:
    """A tokenizer of transformers, `tokenizers` or SentencePiece. It is copied, and left as it is."""
    import tokenizers

    if hasattr(given, "serialized_model_proto"):
        return SentencePieceTokenizer.of(given.serialized_model_proto())
    backend = getattr(given, "backend_tokenizer", given)
    if not hasattr(backend, "to_str"):
        raise DataError(
            f"A {type(given).__name__} can't be used as a tokenizer. Pass one of transformers that has a "
            "`backend_tokenizer`, one of `tokenizers` or SentencePiece, or a path."
        )
    spellings = {
        key: getattr(given, "special_tokens_map", {}).get(f"{key}_token")
        for keys in _CONFIG_KEYS.values()
        for key in keys
    }
    origin = getattr(given, "name_or_path", "")
    files = _in_folder(Path(origin)) if origin and Path(origin).is_dir() else _already_fetched(origin)
    tokenizer = _described(tokenizers.Tokenizer.from_str(backend.to_str()), spellings, files)
    splits = getattr(given, "split_special_tokens", False) or getattr(backend, "encode_special_tokens", False)
    return tokenizer.with_special_tokens_as_text() if splits else tokenizer


def own_chat_template(given: Any, *, is_needed: bool) -> tuple[dict[str, str], dict[str, str]]:
    """The texts of the templates that come with a tokenizer, and the special tokens that its config names."""
    if not isinstance(given, str | os.PathLike):
        tokens = getattr(given, "special_tokens_map", {})
        return _by_name(getattr(given, "chat_template", None)), {k: v for k, v in tokens.items() if type(v) is str}
    path = Path(location := os.fspath(given)).expanduser()
    if is_on_hub := location.startswith("hf:") and not location.startswith("hf://"):
        files = _on_the_hub(location.removeprefix("hf:"))
    else:
        files = _in_folder(path.parent if path.name == "tokenizer.json" else path)
    config = _tokenizer_config(files)
    texts = _by_name(config.get("chat_template") or _read_config(files, "chat_template.json").get("chat_template"))
    if is_on_hub and is_needed and not texts:  # only the Hub can say that there is none
        files = _on_the_hub(location.removeprefix("hf:"), must_be_sure=True)
    try:
        if default := files("chat_template.jinja"):
            paths = {"default": default, "tool_use": files("additional_chat_templates/tool_use.jinja")}
            texts = {name: each.read_text(encoding="utf-8") for name, each in paths.items() if each}
    except OSError as error:
        raise DataError(
            f"The chat template of {location} can't be fetched. Connect to the Hub, or pass one as `template`."
        ) from error
    return texts, _spellings_in(config)


def _by_name(templates: Any) -> dict[str, str]:
    if isinstance(templates, list):
        templates = {each["name"]: each["template"] for each in templates}
    named = templates if isinstance(templates, dict) else {"default": templates}
    return {name: named[name] for name in ("default", "tool_use") if named.get("default") and name in named}


def _from_files(location: str, files: Files, name: str) -> Tokenizer:
    """Its tokenizer.json if it has one, as transformers may build another pipeline than that file's."""
    import tokenizers

    try:
        if path := files("tokenizer.json"):
            return _described(tokenizers.Tokenizer.from_file(str(path)), _configured_spellings(files), files)
        if not (files("tokenizer_config.json") or files("config.json")):
            raise DataError(f"{name} has no tokenizer.json. Check the name, or pass the tokenizer's own file.")
        from transformers import AutoTokenizer

        return from_object(AutoTokenizer.from_pretrained(location, trust_remote_code=False))
    except DataError:
        raise
    except ImportError as error:
        raise DataError(f"{name} has no tokenizer.json, so opening it needs a package: {error}. Install it.") from error
    except Exception as error:  # each of these libraries has many of its own
        cause = str(error).strip().partition("\n")[0]
        raise DataError(f"The tokenizer {name} can't be opened: {cause} Check the name and its files.") from error


def _in_folder(folder: Path) -> Files:
    return lambda name: folder / name if (folder / name).is_file() else None


def _already_fetched(repository: str) -> Files:
    def find(name: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        try:
            found = try_to_load_from_cache(repository, name)
        except ValueError:  # it is no repository's name
            return None
        return Path(found) if isinstance(found, str) else None

    return find


def _on_the_hub(repository: str, *, must_be_sure: bool = False) -> Files:
    """The Hub is asked only about what its cache lacks, so a later run needs no network."""
    cached = _already_fetched(repository)
    # A mirror's cache may not note that a file doesn't exist. This one is fetched along with the config, if at all.
    settled = ["special_tokens_map.json"] if cached("tokenizer_config.json") else []

    def find(name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        if name in settled or try_to_load_from_cache(repository, name) is not None:
            return cached(name)
        try:
            return Path(hf_hub_download(repository, name))
        except errors.LocalEntryNotFoundError as error:
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)  # a mirror's answer
            if status != 404 and (must_be_sure or not (cached("tokenizer_config.json") or cached("config.json"))):
                raise  # the Hub wasn't reached, and the spellings alone can mislead
        except errors.EntryNotFoundError:
            pass
        return None

    return find


def _read_config(files: Files, name: str) -> dict[str, Any]:
    if not (path := files(name)):
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise DataError(f"{path} can't be read as a tokenizer's config: {error}. Get a whole copy.") from error


def _tokenizer_config(files: Files) -> dict[str, Any]:
    config = _read_config(files, "tokenizer_config.json")
    if "added_tokens_decoder" not in config:  # transformers reads the older file only then
        config |= _read_config(files, "special_tokens_map.json")
    return config


def _spellings_in(config: dict[str, Any]) -> dict[str, str]:
    tokens = {name: each.get("content") if isinstance(each, dict) else each for name, each in config.items()}
    return {name: each for name, each in tokens.items() if name.endswith("_token") and isinstance(each, str)}


def _configured_spellings(files: Files) -> dict[str, Any]:
    return {name.removesuffix("_token"): each for name, each in _spellings_in(_tokenizer_config(files)).items()}


def _described(backend: Any, spellings: dict[str, Any], files: Files) -> SubwordTokenizer:
    """Each special token is the tokenizer's config's, else the model's config's, else known by its spelling."""
    backend.no_truncation()
    backend.no_padding()
    if getattr(backend.model, "dropout", None):
        backend.model.dropout = None
    model = _read_config(files, "config.json")
    special = {added.content: token for token, added in backend.get_added_tokens_decoder().items() if added.special}

    def of_model(name: str) -> list[Any]:
        token = model.get(f"{name}_token_id")
        tokens = token if isinstance(token, list) else [token]
        return [each for each in tokens if each in special.values()]

    special_ids = {}
    for name, keys in _CONFIG_KEYS.items():
        configured = [backend.token_to_id(str(spellings[key])) for key in keys if spellings.get(key)]
        candidates = [*configured, *of_model(name), *map(special.get, _USUAL_SPELLINGS[name])]
        if found := [token for token in candidates if token is not None]:
            special_ids[name] = found[0]
    template = _template_of(backend)
    # Without a config, one that only ends its texts is taken to be like T5, whose decoder starts from padding.
    is_like_t5 = not model and "bos" not in special_ids and template[-1:] == [[special_ids.get("eos")]]
    if starts := of_model("decoder_start"):
        special_ids["decoder_start"] = starts[0]
    elif is_like_t5 and "pad" in special_ids:
        special_ids["decoder_start"] = special_ids["pad"]
    if "eos" in special_ids:
        special_ids.setdefault("bos", special_ids["eos"])
    return SubwordTokenizer.around(backend, special_ids=special_ids, template=template)


def _template_of(backend: Any) -> list[list[int]]:
    encoding = backend.encode("a b")
    own = [place for place, added in enumerate(encoding.special_tokens_mask) if not added]
    template = [encoding.ids[: own[0]], encoding.ids[own[-1] + 1 :]] if own else []
    return template if any(template) else []
