"""Teachers: an OpenAI-compatible endpoint, or a Hugging Face model on this machine."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Protocol
from urllib.parse import urlsplit

import msgspec
import requests
from msgspec import Meta, Struct
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from ripplekg.errors import RippleError
from ripplekg.settings import Settings
from ripplekg.training.cascade.context.pretrained import loading

_CALLS_AT_ONCE, _PROMPTS_AT_ONCE = 4, 16
_TIMEOUTS = (10, 300)  # seconds to connect, and to wait for an answer
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Waits as `Retry-After` says, or else for 0, 2, 4... 60 seconds: three minutes in all.
_RETRY = Retry(
    total=8,
    connect=2,
    read=2,
    other=0,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    allowed_methods=("POST",),
    backoff_factor=1,
    backoff_max=60,
    raise_on_status=False,
)


class Teacher(Protocol):
    model: str
    url: str | None

    def answer(self, prompts: Sequence[str], max_tokens: int) -> Iterator[tuple[str, str]]:
        """Each prompt with its answer, as soon as that is there."""


def teacher_of(settings: Settings) -> Teacher:
    if not settings.teacher:
        raise RippleError(
            "name a teacher: --teacher MODEL for a Hugging Face model on this machine, with"
            " --teacher-url URL if it is behind an OpenAI-compatible endpoint"
        )
    if settings.teacher_url:
        return EndpointTeacher(settings.teacher, settings.teacher_url, settings.teacher_key)
    return LocalTeacher(settings.teacher)


def _chat(prompt: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}]


class _Message(Struct):
    content: str | None = None


class _Choice(Struct):
    message: _Message


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


class EndpointTeacher:
    def __init__(self, model: str, url: str, key: str | None) -> None:
        self.model, self._key = model, (key or "").strip()
        self.url: str | None = url.rstrip("/").removesuffix("/chat/completions")
        _check_endpoint(url, self._key)

    def answer(self, prompts: Sequence[str], max_tokens: int) -> Iterator[tuple[str, str]]:
        with requests.Session() as session, ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
            session.auth = self._sign
            for start in range(0, len(prompts), _CALLS_AT_ONCE):
                group = prompts[start : start + _CALLS_AT_ONCE]
                calls = {one: pool.submit(self._ask, session, one, max_tokens) for one in group}
                # Failures come last, so that the answers that were paid for are kept.
                for prompt in sorted(calls, key=lambda one: calls[one].exception() is not None):
                    yield prompt, calls[prompt].result()

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _ask(self, session: requests.Session, prompt: str, max_tokens: int) -> str:
        try:
            response = session.post(
                f"{self.url}/chat/completions",
                json={
                    "model": self.model,
                    "messages": _chat(prompt),
                    "max_tokens": max_tokens,
                    "temperature": 0,
                },
                timeout=_TIMEOUTS,
                allow_redirects=False,  # the events go to the address that was named, and no other
            )
        except requests.RequestException as error:
            raise RippleError(f"cannot reach the teacher at {self.url}: {error}") from None
        status = response.status_code
        if status in (401, 403):  # the body of such an answer often quotes a part of the key
            raise RippleError(f"{self.url} refused access ({status}): check RIPPLEKG_TEACHER_KEY")
        body = self._without_key(response.text)
        if status != 200:
            raise RippleError(f"{self.url} answered {status}: {body[:200]!r}")
        try:
            completion = msgspec.json.decode(response.content, type=_Completion)
        except ValueError:
            raise RippleError(f"{self.url} sent no chat completion: {body[:200]!r}") from None
        return self._without_key(completion.choices[0].message.content or "")

    def _without_key(self, text: str) -> str:
        # Local servers take placeholders such as "x" or "none", which ordinary text contains.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _check_endpoint(url: str, key: str) -> None:
    """These errors do not quote the address, since it may hold a secret."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise RippleError("--teacher-url must be an address such as https://HOST/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise RippleError("--teacher-url may hold no login or query: use RIPPLEKG_TEACHER_KEY")
    if not (key.isascii() and key.isprintable()):
        raise RippleError("the teacher's key has a character that no key has")
    if key and parts.scheme == "http" and parts.hostname not in _LOOPBACK:
        raise RippleError("the teacher's key would travel unencrypted: use https in --teacher-url")


class LocalTeacher:
    url: str | None = None

    def __init__(self, model: str) -> None:
        self.model = model

    def answer(self, prompts: Sequence[str], max_tokens: int) -> Iterator[tuple[str, str]]:
        import torch
        import transformers

        from ripplekg.training.forecast.loop import DEVICE

        with loading(self.model, "--teacher"):
            continues = not transformers.AutoConfig.from_pretrained(self.model).is_encoder_decoder
            kind: Any = transformers.AutoModelForSeq2SeqLM
            kind = transformers.AutoModelForCausalLM if continues else kind
            precision = torch.float32 if DEVICE.type == "cpu" else "auto"
            model = kind.from_pretrained(self.model, dtype=precision).to(DEVICE)
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(self.model)
        tokenizer.padding_side = "left" if continues else "right"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        prompts = sorted(prompts, key=len)  # less padding
        for start in range(0, len(prompts), _PROMPTS_AT_ONCE):
            group = prompts[start : start + _PROMPTS_AT_ONCE]
            if tokenizer.chat_template:
                chats = [_chat(prompt) for prompt in group]
                inputs = tokenizer.apply_chat_template(
                    chats, add_generation_prompt=True, padding=True, return_tensors="pt"
                )
            else:
                inputs = tokenizer(group, padding=True, return_tensors="pt")
            tokens = model.generate(
                **inputs.to(DEVICE),
                max_new_tokens=max_tokens,
                do_sample=False,
                pad_token_id=tokenizer.pad_token_id,
            )
            new = tokens[:, inputs["input_ids"].shape[1] if continues else 0 :]
            answers = tokenizer.batch_decode(new, skip_special_tokens=True)
            yield from zip(group, answers, strict=True)
