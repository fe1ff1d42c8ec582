import pytest

from faceleaf.local import program
from tests.guides.reader import Reader


@pytest.mark.timeout(900)  # each command is a new process, on a machine that may be busy
def test_the_guide(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")  # starts sooner
    jdk, maven = program("javac", "openjdk=21", at_least=(17,)), program("mvn", "maven=3.9", "openjdk=21")
    with Reader("docs/guides/own-vectors.md", tmp_path, path=[jdk.parent, maven.parent]) as reader:
        reader.follow()
    assert "refused:" not in reader.printed
