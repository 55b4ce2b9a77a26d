"""Starts the mock provider and each proxy in front of it, all on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import psutil

from benchmarks.speed.client import HttpClient

REPLY_MODES = "burst", "paced", "slow", "unstreamed", "plan"
ALL_STAGES = {
    "sections": [{"name": "rules", "text": "Answer in English."}],
    "gear": {"default": "max"},
    "effort": {"max": "high"},
    "plans": {"mode": "on"},
}
NGINX_CONFIG = """
daemon off; master_process off; pid {directory}/nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
  access_log off; client_max_body_size 64m; client_body_buffer_size 1m; keepalive_requests 1000000;
  client_body_temp_path {directory}; proxy_temp_path {directory}; fastcgi_temp_path {directory};
  uwsgi_temp_path {directory}; scgi_temp_path {directory};
  upstream mock {{ server 127.0.0.1:{mock}; keepalive 64; }}
  server {{ listen 127.0.0.1:{port}; location / {{
    proxy_pass http://mock; proxy_http_version 1.1; proxy_set_header Connection "";
    proxy_buffering off; proxy_request_buffering off;
  }} }}
}}
"""
SWITCHYARD_FORMATS = {
    "messages": "anthropic_messages",
    "chat": "openai_chat",
    "responses": "openai_responses",
}
SWITCHYARD_CONFIG = """
schema_version = 1
llm_clients.mock = {{ format = "{upstream_format}", base_url = "{mock_url}/burst/v1" }}
targets.model = {{ id = "deepseek-v4-pro", llm_client = "mock" }}
routes.default = {{ id = "deepseek-v4-pro", type = "passthrough", target = "model" }}
"""
# This server listens on loopback only.
SWITCHYARD_SCRIPT = """
import signal, sys
from switchyard_rust.server import Server
with Server(sys.argv[1], int(sys.argv[2])):
    signal.pause()
"""
# Each flag makes LiteLLM use a bundled file instead of downloading it.
LITELLM_OFFLINE_FLAGS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
# Portkey has no option for its listen address, so this script binds it to loopback.
LOOPBACK_PRELOAD_SCRIPT = """
const { Server } = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", ...rest.filter((item) => typeof item === "function"));
};
"""


@dataclass
class ProxyProcess:
    port: int
    process: psutil.Process
    base_path: str = "/{}"
    headers: dict = field(default_factory=dict)

    def create_client(self, reply_mode="burst"):
        return HttpClient(
            self.port,
            self.base_path.format(reply_mode),
            {key: value.format(reply_mode) for key, value in self.headers.items()},
        )

    def get_cpu_seconds(self):
        return sum(self.process.cpu_times()[:2])

    def get_rss_megabytes(self):
        return self.process.memory_info().rss / 2**20


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Harness(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    def start_proxies(self, litellm=None, portkey=None, switchyard=None, release=None):
        direct = self.start_module("mock_provider")
        self.mock_url = f"http://127.0.0.1:{direct.port}"
        self.proxies = {
            "direct": direct,
            "bare": self.start_module("baseline_proxy", self.mock_url),
            "gearbox": self.start_gearbox(),
        }
        if nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin"):
            port = find_free_port()
            config = self.write_file(
                "nginx.conf", NGINX_CONFIG.format(directory=self.directory, mock=direct.port, port=port)
            )
            self.proxies["nginx"] = self.start_process(port, nginx, "-e", "stderr", "-c", config)
        if litellm:
            self.proxies["litellm"] = self.start_litellm(litellm, "anthropic/claude-sonnet-4-5", "/burst")
            self.translating_litellm = self.start_litellm(litellm, "hosted_vllm/model", "/burst/v1")
        if portkey:
            self.proxies["portkey"] = self.start_portkey(portkey)
        self.release = release
        if release:
            self.proxies["release"] = self.start_gearbox(checkout=release)
        self.switchyards = {
            protocol: self.start_switchyard(switchyard, upstream_format)
            for protocol, upstream_format in SWITCHYARD_FORMATS.items()
            if switchyard
        }
        """By upstream protocol."""

    def start_module(self, name, *arguments):
        port = find_free_port()
        return self.start_process(port, sys.executable, "-m", f"benchmarks.speed.{name}", port, *arguments)

    def start_gearbox(
        self, url=None, env=None, data_dir=None, burst_options=None, checkout=None, retention=None
    ):
        """`checkout` is a directory with another version of Gearbox."""

        def build_route(url, **upstream):
            return {"upstream": {"provider": "deepseek", "url": f"{url}/v1", **upstream}, **ALL_STAGES}

        port, routes = (
            find_free_port(),
            {reply_mode: build_route(url or f"{self.mock_url}/{reply_mode}") for reply_mode in REPLY_MODES},
        )
        routes |= {
            "default": routes["burst"],
            "chat": build_route(f"{self.mock_url}/burst", protocols=["chat"]),
        }
        if burst_options:
            routes["burst"] = burst_options | build_route(
                f"{self.mock_url}/burst", **burst_options.get("upstream", {})
            )
        config = self.write_file(f"{port}.yaml", json.dumps({"routes": routes, "retention": retention or {}}))
        options = "--config", config, "--data-dir", data_dir or self.directory / str(port), "--port", port
        package = "proxy" if checkout and not (checkout / "gearbox_app").is_dir() else "gearbox_app"
        command = sys.executable, "-m", package, "serve", *options
        return self.start_process(port, *command, env=env, cwd=checkout, base_path="/r/{}")

    def start_switchyard(self, python, upstream_format):
        port = find_free_port()
        config = self.write_file(
            f"{port}.toml", SWITCHYARD_CONFIG.format(upstream_format=upstream_format, mock_url=self.mock_url)
        )
        return self.start_process(port, python, "-c", SWITCHYARD_SCRIPT, config, port, base_path="")

    def start_litellm(self, command, model, base_path):
        port, parameters = (
            find_free_port(),
            {"model": model, "api_base": self.mock_url + base_path, "api_key": "x"},
        )
        models = [{"model_name": "deepseek-v4-pro", "litellm_params": parameters}]
        key = "sk-benchmark-only"
        settings = {"general_settings": {"master_key": key}, "litellm_settings": {"drop_params": True}}
        config = self.write_file(f"{port}.yaml", json.dumps({"model_list": models, **settings}))
        env = {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_OFFLINE_FLAGS} | {
            "LITELLM_TELEMETRY_DISABLED": "True"
        }
        options = "--config", config, "--host", "127.0.0.1", "--port", port
        return self.start_process(port, command, *options, env=env, base_path="", headers={"x-api-key": key})

    def start_portkey(self, directory):
        port, server = find_free_port(), directory / "node_modules/@portkey-ai/gateway/build/start-server.js"
        headers = {"x-portkey-provider": "anthropic", "x-portkey-custom-host": self.mock_url + "/{}/v1"}
        command = (
            "node",
            "-r",
            self.write_file("loopback.cjs", LOOPBACK_PRELOAD_SCRIPT),
            server,
            f"--port={port}",
            "--headless",
        )
        return self.start_process(port, *command, base_path="", headers=headers)

    def write_file(self, name, text):
        (self.directory / name).write_text(text)
        return self.directory / name

    def start_process(self, port, *command, env=None, cwd=None, **options):
        log_path = self.directory / f"{port}.log"
        with log_path.open("wb") as output:
            process = subprocess.Popen(
                list(map(str, command)), env=os.environ | (env or {}), cwd=cwd, stdout=output, stderr=output
            )
        self.callback(process.wait)
        self.callback(process.kill)
        while process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return ProxyProcess(port, psutil.Process(process.pid), **options)
            time.sleep(0.005)
        raise RuntimeError(f"{command[0]} did not start:\n{log_path.read_text()}")
