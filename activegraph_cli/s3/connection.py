"""A boto3 client, whose failures come out as our errors, without any secret."""

from __future__ import annotations

import os
import re
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import (
    BusyError,
    DamagedError,
    Error,
    InvalidError,
    StorageError,
    UnauthorizedError,
    require_extra,
)

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

_CONNECT_TIMEOUT_S = 10
_READ_TIMEOUT_S = 60
_SECRETS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID")
# S3 sends these with status 400.
_BAD_CREDENTIALS = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired", "AuthorizationHeaderMalformed")
_PASSING = ("RequestTimeout", "IncompleteBody", "BadDigest", "OperationAborted", "NoSuchUpload")
_CREDENTIALS_HINT = "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and what they may do"


class UnreachableError(BusyError):
    """The server does not answer, or cannot serve now."""


class ChangedError(BusyError):
    """The condition of a write no longer holds."""


class MissingError(DamagedError):
    """The bucket is there, and the object is not."""


class UnsupportedError(StorageError):
    """The server does not have this part of the S3 API."""


class S3Connection:
    """A client for a command's own AWS_ variables, which in a resident process may not be those of `os.environ`."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        require_extra("s3", "boto3")
        self._variables = variables
        with self.reaching("S3"):
            try:
                self.client = _client(frozenset(variables.items()))
            except ValueError:  # whose message repeats the endpoint
                raise InvalidError("the AWS settings are not valid", hint="is the endpoint an http(s) URL?") from None

    @contextmanager
    def reaching(self, what: object) -> Iterator[None]:
        """Turn boto3's failures inside the block into our errors about `what`, without any secret."""
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError

        try:
            yield
        except (ClientError, BotoCoreError, HTTPError) as cause:
            error = _of_answer(cause.response, what) if isinstance(cause, ClientError) else _of_failure(cause, what)
            error.message = re.sub(r"(?<=://)[^/\s]*@", "", error.message)
            for name in _SECRETS:
                if value := self._variables.get(name, "").strip():
                    error.message = re.sub(rf"(?<![\w-]){re.escape(value)}(?![\w-])", f"[{name}]", error.message)
            raise error from None


@cache
def _loader() -> Any:
    """The one loader that all clients share. It keeps the API's description, which is most of a client's cost."""
    from botocore.loaders import create_loader

    return create_loader()


@lru_cache(maxsize=4)
def _kept_client(variables: frozenset[tuple[str, str]], pid: int) -> Any:
    import boto3
    import botocore.session
    from botocore.config import Config

    get = dict(variables).get
    endpoint = get("AWS_ENDPOINT_URL_S3") or get("AWS_ENDPOINT_URL")
    core = botocore.session.get_session()
    core.register_component("data_loader", _loader())
    session = boto3.Session(
        botocore_session=core,
        aws_access_key_id=get("AWS_ACCESS_KEY_ID"),
        aws_secret_access_key=get("AWS_SECRET_ACCESS_KEY"),
        aws_session_token=get("AWS_SESSION_TOKEN"),
        region_name=get("AWS_REGION") or get("AWS_DEFAULT_REGION"),
        profile_name=get("AWS_PROFILE"),
    )
    config = Config(
        connect_timeout=_CONNECT_TIMEOUT_S,
        read_timeout=_READ_TIMEOUT_S,
        # Under `exec --http` the store's own requests are no steps of the script.
        proxies=dict.fromkeys(("http", "https"), tunnel) if (tunnel := os.environ.get("AG_TUNNEL")) else None,
        retries={"mode": "standard"},
        # Many servers lack the newer checksums, and every copy is held to its SHA-256 anyway.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    is_ignored = get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "").lower() == "true"
    return session.client("s3", endpoint_url=None if is_ignored else endpoint, config=config)


def _client(variables: frozenset[tuple[str, str]]) -> Any:
    """A cached client for this process, since a forked process must not share its parent's sockets."""
    return _kept_client(variables, os.getpid())


def _of_answer(response: Mapping[str, Any], what: object) -> Error:
    """The error for a server's answer. Only its code is shown, since its words may quote the request's credentials."""
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") or 0
    code = response.get("Error", {}).get("Code") or str(status)
    if code == "InvalidObjectState":
        return StorageError(f"cannot open {what}: its storage class is offline", hint="restore the object in S3 first")
    if status in (401, 403) or code in _BAD_CREDENTIALS:
        return UnauthorizedError(f"the server refused access to {what}: {code}", hint=_CREDENTIALS_HINT)
    if code == "NoSuchKey":
        return MissingError(f"cannot open {what}: it is missing")
    if code == "NoSuchBucket":
        return StorageError(f"cannot open {what}: there is no such bucket", hint="check its name, and AWS_ENDPOINT_URL")
    if code in ("PreconditionFailed", "ConditionalRequestConflict"):
        return ChangedError(f"another process has written {what}", hint="try again")
    if status == 501:
        return UnsupportedError(f"cannot use {what}: the server answered {code}")
    if (status >= 500 and status != 507) or status in (408, 429) or code in _PASSING:
        return UnreachableError(f"cannot reach {what}: the server answered {code}", hint="try again")
    return StorageError(f"cannot use {what}: the server answered {code}")


def _of_failure(cause: Exception, what: object) -> Error:
    from botocore import exceptions as kinds

    if isinstance(cause, (kinds.NoCredentialsError, kinds.PartialCredentialsError, kinds.ProfileNotFound)):
        return UnauthorizedError(f"no credentials for {what}: {cause}", hint=_CREDENTIALS_HINT)
    if isinstance(cause, (kinds.CredentialRetrievalError, kinds.TokenRetrievalError, kinds.SSOError)):
        # Its text may be a credential program's output.
        return UnauthorizedError(f"no credentials for {what}: {type(cause).__name__}", hint=_CREDENTIALS_HINT)
    if type(cause) is kinds.HTTPClientError:  # it wraps anything, such as a bad header with its value
        return UnreachableError(f"cannot reach {what}: the request could not be sent", hint=_CREDENTIALS_HINT)
    broken = (kinds.ConnectionError, kinds.HTTPClientError, kinds.IncompleteReadError)
    if isinstance(cause, broken) or not isinstance(cause, kinds.BotoCoreError):
        return UnreachableError(f"cannot reach {what}: {cause}", hint="check AWS_ENDPOINT_URL, and try again")
    return InvalidError(f"cannot use {what}: {cause}")
