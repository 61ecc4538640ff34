"""Every setting, with its default and help. Flags beat variables, which beat the TOML file."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from ripplekg.errors import RippleError
from ripplekg.messages import AUDIT_SHARE
from ripplekg.times import DAY, FOREVER, parse_duration

Share = Annotated[float, Meta(gt=0, lt=1)]
Count = Annotated[int, Meta(ge=1)]
Port = Annotated[int, Meta(ge=0, le=65535)]
Context = Literal["none", "template", "student"]
Fusion = Literal["additive", "gated", "film", "mlp"]


def _help(text: str) -> Meta:
    return Meta(description=text)


class Settings(Struct, frozen=True, kw_only=True):
    home: Annotated[str, _help("Folder for the store and the models.")] = "ripplekg-home"

    # Learning and the promise.
    rules: Annotated[str | None, _help("Rule pack for labels: a file, `icews` or `yago`.")] = None
    follow: Annotated[
        str | None, _help("Without transactions: the changes this long after an event label it.")
    ] = None
    transaction_timeout: Annotated[
        str, _help("Time on the log without a change of a transaction, after which it has ended.")
    ] = "10s"
    alpha: Annotated[Share, _help("Share of true updates that a set may miss on average.")] = 0.1
    delta: Annotated[Share, _help("Chance that calibration promises too much.")] = 0.05
    hops: Annotated[int, Meta(ge=1, le=3), _help("Hops in a cascade, 1 to 3.")] = 2
    scorer: Annotated[
        str, _help("A scorer that learns from labels, by name; `rules` runs the pack itself.")
    ] = "taus"
    seed: Annotated[int, Meta(ge=0, lt=2**32), _help("Seed of all random choices in training.")] = 0
    max_candidates: Annotated[
        int, Meta(ge=1, le=100_000), _help("Most candidates for one event in one hop.")
    ] = 2000
    lifetimes: Annotated[
        dict[str, str], _help("RELATION=DURATION after which a fact lapses; `*` is any relation.")
    ] = {}

    # The parts of TAUS.
    context: Annotated[
        Context, _help("An event's text: none; its own or else a template; or a student's.")
    ] = "template"
    student: Annotated[str | None, _help("Folder that `ripplekg context` wrote.")] = None
    text_model: Annotated[str, _help("Sentence-transformers model, by name or folder.")] = (
        "sentence-transformers/all-MiniLM-L6-v2"
    )
    fusion: Annotated[Fusion, _help("How the text conditions the nodes.")] = "additive"
    graph_layers: Annotated[
        Annotated[int, Meta(ge=0, le=4)] | None,
        _help("Layers of the R-GCN, 0 to 4; if not given 2, or 0 where the patterns are exact."),
    ] = None
    enhancement: Annotated[
        Literal["auto", "on", "off"],
        _help("Let entities borrow from similar ones; `auto` is off where the patterns are exact."),
    ] = "auto"

    # The teacher of `ripplekg context`.
    teacher: Annotated[
        str | None, _help("Its model: at the endpoint, or else a Hugging Face name or folder.")
    ] = None
    teacher_url: Annotated[
        str | None, _help("An OpenAI-compatible endpoint, such as https://HOST/v1.")
    ] = None
    teacher_key: Annotated[str | None, _help("Its API key; has no flag, which others see.")] = None

    # The live loop.
    retrain_every: Annotated[str, _help("Event time between retrainings: the period.")] = "7d"
    stale_after: Annotated[
        str | None,
        _help("Event time without a label that ends the promise; if not given, 30d or 2 periods."),
    ] = None
    trainer_timeout: Annotated[
        str, _help("Silence of the trainer that ends the promise, and lets another take over.")
    ] = "90s"
    audit_share: Annotated[
        float, Meta(ge=0, le=1), _help("Random share of update sets marked `audit`.")
    ] = AUDIT_SHARE
    audit_only: Annotated[bool, _help("Calibrate and measure on audited events alone.")] = False
    sure_precision: Annotated[Share, _help("Precision that the `sure` tier must show.")] = 0.99
    apply_sure: Annotated[bool, _help("Apply the `sure` tier to the graph unreviewed.")] = False
    keep_models: Annotated[str, _help("How long a model is kept after it leaves service.")] = "7d"
    keep_sets: Annotated[str, _help("How long a store keeps the update sets that went out.")] = (
        "30d"
    )

    # Forecasts.
    forecast: Annotated[bool, _help("Add a forecast to each update set.")] = True
    forecaster: Annotated[
        Literal["ranker", "titer", "recurrency"], _help("The model that forecasts.")
    ] = "ranker"
    forecast_alpha: Annotated[Share, _help("Share of next objects that forecasts may miss.")] = 0.3
    forecast_horizon: Annotated[str, _help("How far ahead a forecast looks.")] = "7d"

    # Serving.
    provider: Annotated[
        Literal["auto", "cpu", "cuda"], _help("Where ONNX Runtime runs; `auto` prefers CUDA.")
    ] = "auto"
    batch_size: Annotated[Count, _help("Most events scored at once.")] = 2000
    max_future: Annotated[str, _help("Reject events dated further ahead than this.")] = "1y"

    # Kafka.
    broker: Annotated[str | None, _help("Kafka's bootstrap address, HOST:PORT.")] = None
    topic_prefix: Annotated[
        str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$"), _help("What all topic names start with.")
    ] = "ripplekg"
    partitions: Annotated[Count, _help("Partitions of each topic that RippleKG creates.")] = 6
    replication: Annotated[
        Count | None, _help("Replicas of each topic that it creates; up to 3 if not given.")
    ] = None
    session_timeout: Annotated[str, _help("Silence after which a worker counts as gone.")] = "30s"
    tls: Annotated[bool, _help("Encrypt; implied by `tls_ca` and `tls_cert`.")] = False
    tls_ca: Annotated[str | None, _help("PEM file of authorities to trust.")] = None
    tls_cert: Annotated[str | None, _help("PEM file of the client's certificate.")] = None
    tls_key: Annotated[str | None, _help("PEM file of the client's key.")] = None
    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None, _help("How to log in.")
    ] = None
    sasl_username: Annotated[str | None, _help("Name to log in with.")] = None
    sasl_password: Annotated[str | None, _help("Password; has no flag, which others see.")] = None
    plaintext_password: Annotated[
        bool, _help("Allow SASL PLAIN without TLS, which sends the password in the clear.")
    ] = False

    # The database of `ripplekg sync`.
    sync_username: Annotated[str | None, _help("Name to log in to the database with.")] = None
    sync_password: Annotated[str | None, _help("Its password; has no flag, which others see.")] = (
        None
    )

    # Logs, metrics and health.
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], _help("The least level that is logged.")
    ] = "info"
    http_host: Annotated[str, _help("Address that the metrics server listens on.")] = "127.0.0.1"
    http_port: Annotated[Port, _help("Its port; 0 takes any free one.")] = 9464
    review_token: Annotated[
        str | None, _help("Secret that the review page asks for off loopback; has no flag.")
    ] = None

    def __repr__(self) -> str:
        return "Settings(...)"  # keeps the password out of tracebacks

    def label_lifetime(self) -> int:
        """`stale_after`. By default, labels that come once a period do not go stale in between."""
        if self.stale_after:
            return parse_duration(self.stale_after)
        return min(max(30 * DAY, 2 * parse_duration(self.retrain_every)), FOREVER)

    def lifetime_by_relation(self) -> dict[str, int]:
        return {relation: parse_duration(text) for relation, text in self.lifetimes.items()}


def load_settings(flags: Mapping[str, Any], config: Path | None = None) -> Settings:
    """Merge the TOML file, `RIPPLEKG_*` variables and the flags that were given."""
    given = {name: (value, f"{name} in {config}") for name, value in _read_file(config).items()}
    for name in Settings.__struct_fields__:
        variable = f"RIPPLEKG_{name.upper()}"
        if os.environ.get(variable):
            given[name] = (os.environ[variable], variable)
        if flags.get(name) not in (None, ()):
            given[name] = (flags[name], "--" + name.replace("_", "-"))
    types = {field.name: field.type for field in msgspec.structs.fields(Settings)}
    values = {}
    for name, (value, origin) in given.items():
        try:
            values[name] = _convert(name, value, types[name])
        except ValueError as error:
            shown = "that" if name in SECRETS else repr(value)
            raise RippleError(f"{origin} cannot be {shown}: {error}") from None
    return Settings(**values)


SECRETS = ("sync_password", "sasl_password", "review_token", "teacher_key")
_DURATIONS = {
    *("max_future", "forecast_horizon", "session_timeout", "trainer_timeout"),
    *("follow", "transaction_timeout"),
    *("retrain_every", "stale_after", "keep_models", "keep_sets"),
}


def _convert(name: str, value: Any, kind: Any) -> Any:
    if name == "lifetimes" and isinstance(value, str | tuple):
        pairs = value.split(";") if isinstance(value, str) else value
        value = {pair.rpartition("=")[0].strip() or "*": pair.rpartition("=")[2] for pair in pairs}
    value = msgspec.convert(value, kind, strict=False)
    if name == "lifetimes":
        for duration in value.values():
            parse_duration(duration)
    elif name in _DURATIONS and value is not None:
        parse_duration(value)
    return value


def _read_file(config: Path | None) -> dict[str, Any]:
    if config is None:
        return {}
    try:
        table = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise RippleError(f"cannot read the settings in {config}: {error}") from None
    values = {key.lower().replace("-", "_"): value for key, value in table.items()}
    for name in values.keys() - Settings.__struct_fields__:
        nearest = difflib.get_close_matches(name, Settings.__struct_fields__, n=1, cutoff=0)
        raise RippleError(f"{config} has an unknown setting {name!r}; the nearest is {nearest[0]}")
    return values
