"""Locators and actions for the browser tests."""


async def refresh_page(page):
    """Triggers a poll without waiting for the timer."""
    await page.evaluate("dispatchEvent(new Event('refresh'))")


async def set_hidden(page, hidden=True):
    """A headless tab is always visible, so this overrides `document.hidden`."""
    await page.evaluate(
        """(value) => {
          Object.defineProperty(document, "hidden", { value, configurable: true });
          document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def get_metric(scope, label):
    return scope.locator(f"dt:text-is('{label}') + dd")


def get_gear_radio(scope, name):
    return scope.get_by_role("radio", name=name, exact=True)


def get_select(scope, name):
    return scope.get_by_role("combobox", name=name, exact=True)


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)
