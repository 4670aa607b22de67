"""A model is any callable from messages to text. Here is one for OpenAI-compatible servers."""

import re
from collections.abc import Callable, Sequence

import msgspec
from msgspec import Struct

from ...ledger.secrets import Redactor
from ...verify.digests import Size
from ...verify.errors import BadInput, Refusal
from ..posting import is_local, post

Message = dict[str, str]


class Reply(Struct):
    text: str
    input_tokens: Size = 0
    output_tokens: Size = 0


Model = Callable[[Sequence[Message]], "str | Reply"]


def ask(model: Model, messages: Sequence[Message]) -> Reply:
    """The model gets a copy, so it cannot rewrite the conversation."""
    answer: object = model([dict(message) for message in messages])
    if isinstance(answer, str):
        return Reply(answer)
    fields = {name: getattr(answer, name, 0) for name in Reply.__struct_fields__}
    try:
        return msgspec.convert(fields, Reply)
    except msgspec.ValidationError as error:
        raise Refusal("model-failed", f"a model must return text or a Reply: {error}") from None


def name_of(model: Model, redactor: Redactor) -> str | None:
    """A model goes on record under its `name`, if it has one."""
    name = getattr(model, "name", None)
    return redactor.text(name)[:200] if isinstance(name, str) else None


def scripted(replies: Sequence[str | Reply]) -> Model:
    """A model that gives `replies` in turn, and then repeats the last."""
    return lambda messages: replies[
        min(sum(message["role"] == "assistant" for message in messages), len(replies) - 1)
    ]


class _Said(Struct):
    content: str | None = None


class _Choice(Struct):
    message: _Said
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: Size | None = 0
    completion_tokens: Size | None = 0


class _Completion(Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class OpenAICompatible:
    """`POST {base_url}/chat/completions`. `options`, such as `temperature`, go in each request."""

    def __init__(
        self,
        base_url: str,
        model: str,
        api_key: str | None = None,
        *,
        timeout: float = 300,
        **options: object,
    ) -> None:
        if not re.fullmatch(r"https?://[^/@?#\s]+(?:/[^?#\s]*)?", base_url):
            message = "base_url is an https:// or http:// address, with no password or query"
            raise BadInput("bad-url", message)
        if api_key and not (base_url.startswith("https://") or is_local(base_url)):
            raise BadInput("bad-url", f"{base_url} would show your key to the network. Use https.")
        self._url = f"{base_url.rstrip('/')}/chat/completions"
        self._key = (api_key or "").strip()
        if not re.fullmatch("[!-~]*", self._key):
            raise BadInput("bad-key", "api_key holds a space, a line break or other stray text")
        self.name, self._options, self._timeout = model, options, timeout

    def __call__(self, messages: Sequence[Message]) -> Reply:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        body = msgspec.json.encode({"model": self.name, **self._options, "messages": messages})
        try:
            data = post(self._url, body, headers, self._timeout, retries=3)
            completion = msgspec.json.decode(data, type=_Completion)
            choice, usage = completion.choices[0], completion.usage or _Usage()
        except Refusal as refusal:
            message = refusal.message.replace(self._key, "[masked]") if self._key else str(refusal)
            raise Refusal("model-failed", message) from None
        except (ValueError, IndexError, RecursionError) as error:
            raise Refusal("model-failed", f"{self._url} gave no chat completion: {error}") from None
        if choice.finish_reason in ("length", "content_filter"):
            raise Refusal("model-failed", f"the reply was cut off ({choice.finish_reason})")
        tokens = usage.prompt_tokens or 0, usage.completion_tokens or 0
        return Reply(choice.message.content or "", *tokens)
