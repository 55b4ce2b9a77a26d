"""Tests how a client names the route and the parent of a session that has sent no request."""


async def test_new_session_has_the_defaults_of_the_expected_route(gearbox):
    await gearbox.start(routes={"quick": {"gear": {"default": "max"}}})
    assert (await gearbox.get("sessions/new?route=quick"))["gear"] == "max"


async def test_new_branch_has_the_settings_of_its_parent(gearbox):
    await gearbox.start()
    await gearbox.patch("parent", gear="fast", effort="low")
    _, branch = await gearbox.patch("branch?parent=parent", gear="off")
    assert (branch["gear"], branch["effort"], branch["revision"]) == ("off", "low", 1)
