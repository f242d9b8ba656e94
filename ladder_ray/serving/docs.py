"""The page at /docs: the routes of the OpenAPI description, as HTML that runs no script and loads nothing."""

from collections.abc import Mapping
from typing import Any

import jinja2

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>{{ info.title }} {{ info.version }}</title>
<h1>{{ info.title }} {{ info.version }}</h1>
<p>{{ info.description }}</p>
{% if security %}<p>Send the server's token in the header <code>Authorization: Bearer TOKEN</code>.</p>{% endif %}
<dl>
{% for path, operations in paths.items() %}{% for method, operation in operations.items() %}
<dt><code>{{ method | upper }} {{ path }}</code></dt>
<dd>{{ operation.description or operation.summary }}</dd>
{% endfor %}{% endfor %}
</dl>
<p><a href="openapi.json">openapi.json</a> describes each request and each answer.</p>
</html>
"""


def docs_page(described: Mapping[str, Any]) -> str:
    return jinja2.Environment(autoescape=True).from_string(_PAGE).render(described)
