"""A viewer on a free port, with a client that has its token, or a tab that has opened its link."""

from contextlib import contextmanager

import httpx

import ladder_ray


def started(*runs, port=0, **options):
    return ladder_ray.view(*runs, port=port, progress=False, **options)


@contextmanager
def viewing(*runs, **options):
    with started(*runs, **options) as server:
        headers = {"Authorization": f"Bearer {server.token}"}
        with httpx.Client(base_url=f"{server.url}/api", headers=headers, timeout=120) as client:
            yield client


def correct(client, key, label, shown=None):
    return client.post("/corrections", json={"id": key, "label": label, "shown": shown})


@contextmanager
def tab(browser, server, query="", **options):
    """It fails on any error in the page's scripts, and on any request to another address."""
    page, noise = browser.new_page(**{"viewport": {"width": 1280, "height": 720}} | options), []
    page.on("pageerror", noise.append)
    page.on("dialog", noise.append)
    page.on("request", lambda one: one.url.removeprefix("blob:").startswith((server.url, "data:")) or noise.append(one))
    page.goto(server.link.replace(f"{server.url}/" if server.token else server.url, f"{server.url}/?{query}"))
    yield page
    page.close()
    assert not noise
