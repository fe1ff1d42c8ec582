"""The programs in examples/, run against a real worker while another caller's msgpack replies share the topic."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from threading import Event, Thread
from xml.etree import ElementTree

import pytest

from faceleaf.local import maven_jars, program
from tests.harness import wait_for

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    gallery = new_module_gallery().create(dim=4, max_distance=0.01)
    gallery.serve()
    client, done = gallery.client(), Event()

    def keep_asking():
        while not done.wait(0.1):
            client.describe()

    (other_caller := Thread(target=keep_asking)).start()
    yield gallery
    done.set()
    other_caller.join()


def runner(gallery, tool, folder=None):
    """Runs commands with `tool` on the PATH."""
    path = os.pathsep.join([str(tool.parent), *os.get_exec_path()])
    env = os.environ | gallery.env | {"PATH": path, "LC_ALL": "C.UTF-8"}

    def run(*command, succeeds=True):
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, encoding="utf-8", timeout=150)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout.strip() if succeeds else done.stderr

    return run


def check_round_trip(gallery, run, add, find, face_id, vector):
    numbers = ",".join(map(str, vector))
    position = run(*add, face_id, "Zoë", numbers)
    (match,) = json.loads(run(*find, numbers, position))
    assert (match["id"], match["person"], match["distance"]) == (face_id, "Zoë", pytest.approx(0, abs=1e-5))
    assert gallery.stored()[face_id][0].seen_at == match["seen_at"] > 1.7e12
    assert "bad_vector" in run(*find, "1,2", succeeds=False)


def test_java_with_springs_request_reply_template(gallery, tmp_path):
    dependencies = ElementTree.parse(EXAMPLES / "java" / "pom.xml").iterfind(".//{*}dependency")
    jars = maven_jars(*(":".join(part.text for part in dependency) for dependency in dependencies))
    run = runner(gallery, program("javac", "openjdk=21", at_least=(17,)), tmp_path)
    quickly = "-XX:TieredStopAtLevel=1"
    run("javac", f"-J{quickly}", "-cp", f"{jars}/*", "-d", ".", *(EXAMPLES / "java").glob("*.java"))
    java = "java", quickly, "-cp", f".{os.pathsep}{jars}/*"
    check_round_trip(gallery, run, [*java, "AddFace"], [*java, "FindFace"], "from-java", [0.9, -0.1, 0.3, 0.2])


def test_node(gallery, tmp_path):
    folder = shutil.copytree(EXAMPLES / "node", tmp_path / "node", ignore=shutil.ignore_patterns("node_modules"))
    run = runner(gallery, program("node", "nodejs=22", at_least=(20, 19, 4)), folder)
    run("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline")
    check_round_trip(gallery, run, ["node", "add-face.js"], ["node", "find-face.js"], "from-node", [0.1, -0.8, 0, 0.4])


def test_kcat(gallery):
    run = runner(gallery, program("kcat", "kafkacat=1.7", at_least=(1, 7)))
    (one_liner,) = re.findall(r"(?m)^echo .*\| kcat -P .*$", (ROOT / "docs/reference/protocol.md").read_text("utf-8"))
    run("sh", "-c", one_liner.replace("faces.events", gallery.topics.events))
    client = gallery.client()
    wait_for(lambda: client.faces("ann"))
    reply = json.loads(run(EXAMPLES / "kcat" / "ask.sh", '{"vector": [0.1, 0.2, 0.3, 0.4], "timeout_ms": 30000}'))
    assert [(match["id"], match["person"]) for match in reply["matches"]] == [("f1", "ann")]
