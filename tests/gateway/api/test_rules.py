"""Alert rules over HTTP."""

from tests.gateway.api.calls import vector
from tests.harness import wait_for


def test_a_rule_is_added_listed_and_removed_and_a_strangers_alert_is_served(api, key):
    rule = {"name": "yard", "unknown_to": ["night staff"], "cameras": ["the yard"], "min_similarity": 0.75}
    for bad in ({"hours": "22:00-06:00"}, {"timezone": "Mars/Olympus"}, {"camera": "misspelt"}):
        assert api.call("POST", "rules", key.manage, rule | bad).error == (400, "bad_field")
    added = api.post("rules", key.manage, rule)
    assert "night staff" in added["warnings"][0]
    assert api.get("rules", key.monitor)["rules"] == [added["rule"]]
    assert (added["rule"]["state"], added["rule"]["threshold"]) == ("active", 0.25)

    def alerts():
        api.post("sightings", key.camera, {"id": "in the yard", "vector": vector(), "camera": "the yard"})
        return api.get("alerts", key.monitor, camera="the yard")["alerts"]

    assert {(alert["rule"], alert["match"]) for alert in wait_for(alerts, every=0.3)} == {("yard", None)}
    assert api.post("rules/remove", key.manage, {"name": "yard"}) == {"rules": []}
    assert api.call("POST", "rules/remove", key.manage, {"name": "yard"}).error == (404, "not_found")
