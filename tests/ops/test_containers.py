"""The Dockerfile, the Compose file and the Kubernetes manifests, as far as they can be checked without an engine."""

import configparser
import json
import os
import re
import shutil
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import yaml

from faceleaf.cli.commands import cameras, gateway, serve
from faceleaf.errors import Unavailable
from faceleaf.gateway.server import Listener, check_listener
from faceleaf.local import RedisServer, program
from faceleaf.settings import Settings
from faceleaf.store import safety
from faceleaf.store.connect import connect
from faceleaf.worker.worker import DRAIN_SECONDS
from tests.ops.programs import OPS, ROOT, run

DOCKERFILE = (ROOT / "Dockerfile").read_text()
IMAGE_ENV = dict(re.findall(r"(FACELEAF_\w+|NUMBA_CACHE_DIR)=(\S+)", DOCKERFILE))
PASSWORDS = {"REDIS_PASSWORD": "for-redis", "GRAFANA_PASSWORD": "for-grafana"}
OLDEST_KUBERNETES = "1.30"


def compose_config(variables):
    executable = program("docker-compose", "docker-compose>=2.30", at_least=(2, 30))
    command = [executable, "--file", OPS / "compose.yaml", "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def compose():
    done = compose_config(PASSWORDS)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def manifests():
    return list(yaml.safe_load_all(run(program("kustomize", "kustomize>=5"), "build", OPS / "kubernetes")))


def serve_options(monkeypatch, arguments, variables):
    """What `faceleaf serve` makes of a container's arguments and variables. It starts nothing."""
    for name, value in (IMAGE_ENV | variables).items():
        monkeypatch.setenv(name, value)
    assert arguments[0] == "serve"
    options = serve.command.make_context("serve", arguments[1:]).params
    known = {f"FACELEAF_{name.upper()}" for name in [*options, *Settings.model_fields]}
    assert {name for name in IMAGE_ENV | variables if name.startswith("FACELEAF_")} <= known
    return options


def test_the_image_is_not_root_and_gets_only_the_package():
    assert int(re.findall(r"^USER (.+)", DOCKERFILE, re.MULTILINE)[-1]) > 0
    copied = {name for line in re.findall(r"^COPY (\w.*) \S+$", DOCKERFILE, re.MULTILINE) for name in line.split()}
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in patterns
    assert copied == {pattern[1:] for pattern in patterns if pattern.startswith("!")}


@pytest.mark.parametrize("missing", PASSWORDS)
def test_compose_has_no_default_password(missing):
    done = compose_config(PASSWORDS | {missing: ""})
    assert done.returncode and missing in done.stderr


def test_compose_publishes_on_loopback_and_mounts_files_that_exist(compose):
    services = compose["services"].values()
    assert [port["host_ip"] for service in services for port in service.get("ports", [])] == ["127.0.0.1"] * 5
    sources = [mount["source"] for service in services for mount in service["volumes"] if mount["type"] == "bind"]
    assert sources and all((OPS / source).exists() for source in sources)


def test_compose_leads_workers_to_the_servers_and_prometheus_to_them(compose, monkeypatch):
    services = compose["services"]
    options = serve_options(monkeypatch, ["serve"], services["worker"]["environment"])
    assert f"://{Settings().kafka}," in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    (job,) = yaml.safe_load((OPS / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    (lookup,) = job["dns_sd_configs"]
    assert (lookup["names"], lookup["port"], "0.0.0.0") == (
        ["worker"],
        options["metrics_port"],
        options["metrics_host"],
    )
    assert IMAGE_ENV["NUMBA_CACHE_DIR"] in [mount["target"] for mount in services["worker"]["volumes"]]


def test_composes_redis_is_fit_and_needs_its_password(compose, tmp_path):
    options = dict(line.split(" ", 1) for line in compose["configs"]["redis"]["content"].splitlines())
    account = urlsplit(compose["services"]["worker"]["environment"]["FACELEAF_REDIS"]).netloc.partition("@")[0]
    with RedisServer(tmp_path, options=options) as server:
        with closing(connect(Settings(redis=server.url.replace("//", f"//{account}@")))) as redis:
            assert safety.problems(redis) == []
        with pytest.raises(Unavailable, match="Authentication required"):
            connect(Settings(redis=server.url))


def test_the_manifests_fit_the_schemas_of_kubernetes(manifests):
    assert {manifest["kind"] for manifest in manifests} == {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service"}
    for manifest in manifests:
        kubernetes_validate.validate(manifest, OLDEST_KUBERNETES, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(manifests[-1] | {"spec": {"misspelt": 1}}, OLDEST_KUBERNETES, strict=True)


@pytest.mark.parametrize("role", ["ingest", "search"])
def test_a_pod_is_probed_and_has_time_to_drain(manifests, monkeypatch, role):
    by_name = {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in manifests}
    pod = by_name["Deployment", f"faceleaf-{role}"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    variables = by_name["ConfigMap", container["envFrom"][0]["configMapRef"]["name"]]["data"]
    options = serve_options(monkeypatch, container["args"], variables)
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    probes = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
    assert options["role"] == role
    assert [probe["path"] for probe in probes] == ["/healthz", "/healthz", "/readyz"]
    assert {ports[probe["port"]] for probe in probes} == {options["metrics_port"]}
    assert pod["terminationGracePeriodSeconds"] >= 2 * DRAIN_SECONDS
    assert IMAGE_ENV["NUMBA_CACHE_DIR"] in [mount["mountPath"] for mount in container["volumeMounts"]]


def test_composes_gateway_may_listen_on_the_port_that_it_publishes(compose):
    service = compose["services"]["gateway"]
    options = gateway.command.make_context("gateway", service["command"][1:]).params
    check_listener(Listener(options["host"], options["port"]), options["host"], options["behind_proxy"])
    assert [port["target"] for port in service["ports"]] == [options["port"]]
    assert service["environment"] == compose["services"]["worker"]["environment"]


def test_the_gateways_pod_serves_tls_on_the_port_that_is_probed(manifests, tmp_path):
    by_kind = {each["kind"]: each["spec"] for each in manifests if each["metadata"]["name"] == "faceleaf-gateway"}
    template = by_kind["Deployment"]["template"]
    (container,) = template["spec"]["containers"]
    folder = next(mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] == "tls")
    for name in ("tls.crt", "tls.key"):  # as in a Secret of the type tls
        (tmp_path / name).touch()
    arguments = [argument.replace(folder, str(tmp_path)) for argument in container["args"][1:]]
    options, (port,) = gateway.command.make_context("gateway", arguments).params, container["ports"]
    assert options["tls_cert"] and options["tls_key"] and options["port"] == port["containerPort"]
    probes = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
    assert {(probe["port"], probe["scheme"]) for probe in probes} == {(port["name"], "HTTPS")}
    assert by_kind["Service"]["selector"] == template["metadata"]["labels"]


def test_behind_an_ingress_the_service_and_the_pod_speak_plain_http(tmp_path):
    folder = shutil.copytree(OPS / "kubernetes", tmp_path / "kubernetes")
    listing = folder / "kustomization.yaml"
    listing.write_text(listing.read_text().replace("# - path: behind-ingress.yaml", "- path: behind-ingress.yaml"))
    built = yaml.safe_load_all(run(program("kustomize", "kustomize>=5"), "build", folder))
    by_kind = {each["kind"]: each["spec"] for each in built if each["metadata"]["name"] == "faceleaf-gateway"}
    assert not re.search("https|tls|443", str(by_kind), re.IGNORECASE)
    (container,) = by_kind["Deployment"]["template"]["spec"]["containers"]
    options = gateway.command.make_context("gateway", container["args"][1:]).params
    check_listener(Listener(options["host"], options["port"]), options["host"], options["behind_proxy"])
    assert container["ports"] == [{"name": "http", "containerPort": options["port"]}]
    assert by_kind["Service"]["ports"] == [{"name": "http", "port": 80, "targetPort": "http"}]
    assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": "http", "scheme": "HTTP"}


def test_no_builder_shares_a_memory_limit_with_searches(manifests):
    """Under cgroup v2, one process over a container's limit gets them all killed."""
    pods = [manifest["spec"]["template"]["spec"] for manifest in manifests if manifest["kind"] == "Deployment"]
    containers = [container for pod in pods for container in pod["containers"] if container["name"] == "worker"]
    assert sorted(container["args"][-1] for container in containers) == ["ingest", "search"]
    for container in containers:
        # With less requested than the limit, a build could instead get pods evicted from a full node.
        assert container["resources"]["requests"]["memory"] == container["resources"]["limits"]["memory"]


def test_the_manifests_for_slices_and_many_galleries(tmp_path, monkeypatch):
    folder = shutil.copytree(OPS / "kubernetes", tmp_path / "kubernetes")
    settings = folder / "kustomization.yaml"
    settings.write_text(
        settings.read_text().replace("search.yaml", "slices.yaml").replace("# - FACELEAF", "- FACELEAF")
    )
    built = list(yaml.safe_load_all(run(program("kustomize", "kustomize>=5"), "build", folder)))
    variables, served = next(each["data"] for each in built if each["kind"] == "ConfigMap"), []
    for manifest in (each for each in built if "-of-" in each["metadata"]["name"]):
        kubernetes_validate.validate(manifest, OLDEST_KUBERNETES, strict=True)
        if manifest["kind"] == "Deployment":
            (container,) = manifest["spec"]["template"]["spec"]["containers"]
            options = serve_options(monkeypatch, container["args"], variables)
            served.append((options["slice"], options["galleries"], container["readinessProbe"]["httpGet"]["path"]))
    assert served == [("1/2", "site-*", "/readyz"), ("2/2", "site-*", "/readyz")]


def test_each_way_to_run_cameras_names_their_file(tmp_path):
    folder = shutil.copytree(OPS / "kubernetes", tmp_path / "kubernetes")
    settings = folder / "kustomization.yaml"
    settings.write_text(settings.read_text().replace("[ingest.yaml,", "[cameras.yaml, ingest.yaml,"))
    built = yaml.safe_load_all(run(program("kustomize", "kustomize>=5"), "build", folder))
    (deployment,) = (each for each in built if each["metadata"]["name"] == "faceleaf-cameras")
    kubernetes_validate.validate(deployment, OLDEST_KUBERNETES, strict=True)
    (container,) = deployment["spec"]["template"]["spec"]["containers"]  # and so not patched as a worker
    service = json.loads(compose_config(PASSWORDS | {"COMPOSE_PROFILES": "cameras"}).stdout)["services"]["cameras"]
    unit = configparser.ConfigParser()
    unit.read(OPS / "cameras/faceleaf-cameras.service")
    for arguments in (container["args"], service["command"], unit["Service"]["ExecStart"].split()[1:]):
        assert arguments[:2] == ["cameras", "run"]
        given = [argument.replace("/etc/faceleaf", str(OPS / "cameras")) for argument in arguments[2:]]
        assert cameras.run.make_context("run", given).params["file"].is_file()
    assert "/etc/faceleaf" in [mount["mountPath"] for mount in container["volumeMounts"]]
    assert (str(OPS / "cameras"), "/etc/faceleaf") in [(each["source"], each["target"]) for each in service["volumes"]]
