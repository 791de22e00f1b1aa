"""Checks of the settings, the database and the public URL."""

import os

import psycopg

from vastfleet.cli.doctor.result import CheckResult
from vastfleet.common.errors import InvalidInputError, VastfleetError
from vastfleet.config.directory import ConfigDirectory
from vastfleet.control.provisioning.secrets import require_secrets
from vastfleet.server.image_registry import check_login
from vastfleet.server.preflight import require_launch_settings
from vastfleet.server.reachability import PublicUrlError, probe_listener, probe_running_manager
from vastfleet.store.engines import resolve_database_url
from vastfleet.web.listener import bind_socket


async def check_settings(config: ConfigDirectory) -> list[CheckResult]:
    workload = config.settings.workload
    try:
        require_launch_settings(config.settings)
        require_secrets(workload, os.environ)
        config.read_identity()
        config.read_token()
    except InvalidInputError as error:
        return [CheckResult("settings", "fail", str(error))]
    login = f", with a login to {registry}" if (registry := check_login(workload.image)) else ""
    return [CheckResult("settings", "ok", f"{workload.mode} mode on {workload.image}{login}")]


async def check_database(config: ConfigDirectory) -> list[CheckResult]:
    try:
        url, path = resolve_database_url(config.settings.fleet.database, config.path)
    except InvalidInputError as error:
        return [CheckResult("database", "fail", str(error))]
    if path is None:
        return [await _check_postgres(url)]
    if os.access(path.parent, os.W_OK) and (os.access(path, os.W_OK) or not os.access(path, os.F_OK)):
        return [CheckResult("database", "ok", str(path))]
    remediation = "Create its directory with write access for this user, or change fleet.database."
    return [CheckResult("database", "fail", f"{path} cannot be written", remediation)]


async def _check_postgres(url: str) -> CheckResult:
    try:
        await (await psycopg.AsyncConnection.connect(url, connect_timeout=5)).close()
    except psycopg.Error, UnicodeError:  # the message may contain part of the password
        remediation = "Check the host, database name and login in fleet.database."
        return CheckResult("database", "fail", "PostgreSQL is unreachable, or rejected the login", remediation)
    return CheckResult("database", "ok", "PostgreSQL accepts the login")


async def check_public_url(config: ConfigDirectory) -> list[CheckResult]:
    server = config.settings.server
    if not server.public_url:
        return [CheckResult("public URL", "skip", "not needed: the manager connects to its instances")]
    try:
        try:
            listener = bind_socket("server.worker_listen", server.worker_listen)
        except InvalidInputError:
            await probe_running_manager(config.settings)
        else:
            with listener:
                await probe_listener(config.settings, listener)
    except PublicUrlError as error:
        remediation = (
            "Some routers forward only external requests; `vastfleet trial --no-check-url` tests from outside."
        )
        return [CheckResult("public URL", "fail", str(error), remediation)]
    except VastfleetError as error:
        return [CheckResult("public URL", "fail", str(error))]
    return [CheckResult("public URL", "ok", f"{server.public_url} leads to the worker routes")]
