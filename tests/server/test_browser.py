"""A real browser enforces CORS: this is the strictest page that must be able to use the server."""

from server.harness import CHAT, ask, picture, serving
from support.site import ISOLATED, Site

CALL = """async ([url, body]) => {
  const headers = { "content-type": "application/json", authorization: "Bearer key" };
  try {
    const response = await fetch(url, body ? { method: "POST", headers, body: JSON.stringify(body) } : {});
    return (await response.arrayBuffer()).byteLength && response.status;
  } catch (error) {
    return error.name;
  }
}"""


def test_only_a_named_origin_gets_through_even_when_it_is_isolated(served, browser):
    calls = [
        ("/ready", None),
        (CHAT, {"messages": ask(picture(1)), "max_tokens": 4, "stream": True}),
        ("/v1/features", {"images": [picture(1)]}),
        ("/v1/tensors", {"messages": ask(picture(1))}),
        (CHAT, {"messages": []}),
    ]
    with (
        Site(ISOLATED) as named,
        Site(ISOLATED) as other,
        serving(served, allowed_origins=[named.url], api_keys=["key"]) as client,
        browser.new_page() as page,
    ):
        for site, expected in [(named, [200, 200, 200, 200, 400]), (other, ["TypeError"] * 5)]:
            site.routes["/"] = lambda request: request.answer(200, b"<!doctype html>", {"Content-Type": "text/html"})
            page.goto(site.url)
            assert page.evaluate("crossOriginIsolated")
            assert [page.evaluate(CALL, [client.url + route, body]) for route, body in calls] == expected
