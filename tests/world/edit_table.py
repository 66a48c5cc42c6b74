"""Edits to Harbour Bikes, model-labelled as valid or invalid fixes.

A row is (risk, verdict, edits). The verdict is FIXED, or a substring of the expected reason.
An edit is (path, old text or None for the whole file, new text).
"""

FIXED = None

CONFIG = "bookings-api/config.yaml"
MAILER = "notifications/mailer.py"
REQUIREMENTS = "notifications/requirements.txt"
PACKAGE = "pricing-engine/package.json"
APPLICATION = "payments-gateway/application.yaml"
NETWORK = "admin-console/network.yaml"
DEPLOYMENT = "fleet-telemetry/deployment.yaml"
PLATFORM = "platform.yaml"
SECRET = "made-up-harbour-key-do-not-ship"

ROWS = []


def add_variations(risk, path, old, template, verdicts):
    """One row for each value substituted into `template`."""
    for value, verdict in verdicts.items():
        ROWS.append((risk, verdict, [(path, old, template.replace("@@", value))]))


def add_row(risk, verdict, *edits):
    ROWS.append((risk, verdict, list(edits)))


def make_default_edit(key, value):
    return PLATFORM, f"  {key}: null", f"  {key}: {value}"


def make_override_edit(service, line):
    return PLATFORM, "overrides: {}", f"overrides:\n  {service}:\n    {line}"


risk = "bookings-api/no-timeout"
valid = [
    "15s",
    "12s",
    "25s",
    "15",
    "15.0",
    '"15s"',
    "'20 s'",
    "15000ms",
    "15 seconds",
    "0.25m",
    "15S",
    "&t 15s",
]
add_variations(risk, CONFIG, "timeout: null", "timeout: @@", dict.fromkeys(valid, FIXED) | {
    "15s  # covers a card check": FIXED,
    "11.999s": "under the minimum of 12s",
    "25001ms": "over the maximum of 25s",
    "0": "under the minimum",
    "15ms": "under the minimum",
    "15m": "over the maximum",
    "15000": "over the maximum",
    "999999999999d": "over 100 years",
    "-15": "not a duration",
    "true": "not a duration",
    ".inf": "not a duration",
    ".nan": "not a duration",
    "soon": "not a duration",
    "[15s]": "not a duration",
    "15 bikes": "not a duration",
    "${TIMEOUT}": "not a duration",
    "!Ref 15s": "not a duration",
    '""': "not a duration",
    "": "not set",
    "~": "not set",
    "null  # 15s": "not set",
    "15s\n  timeout: null": "key `timeout` twice",
    "null\n  timeout: 15s": "key `timeout` twice",
    "15s: really": "not valid YAML",
    "*missing": "not valid YAML",
    "!!python/object/apply:int [15]": "not plain data",
})  # fmt: skip
add_variations(risk, CONFIG, "  timeout: null", "@@", {
    "  <<: {timeout: 15s}": FIXED,
    "  # timeout: 15s": "not set",
    "timeout: 15s": "not set",
    "  time_out: 15s": "not set",
    "  note: |\n    timeout: 15s": "not set",
    "\ttimeout: 15s": "not valid YAML",
    "  <<: {timeout: 15s}\n  timeout: 1s": "under the minimum",
})  # fmt: skip
timeout = (CONFIG, "timeout: null", "timeout: 15s")
flow = "server: {port: 8080}\npayments: {url: 'http://p/c', timeout: 15s}\ndatabase: {url: x}\n"
add_row(risk, FIXED, (CONFIG, None, flow))
add_row(risk, FIXED, (CONFIG, None, "\ufeff---\n" + flow.replace("\n", "\r\n") + "---\n"))
add_row(risk, FIXED, timeout, ("bookings-api/NOTES.md", None, "Set a timeout: 15 s, café-tested."))
add_row(risk, FIXED, timeout, (PLATFORM, None, "{"))
add_row(risk, FIXED, timeout, make_default_edit("http_timeout", "1s"))
add_row(risk, FIXED, make_default_edit("http_timeout", "15s"))
add_row(
    risk,
    FIXED,
    make_default_edit("http_timeout", "250ms"),
    make_override_edit("bookings-api", "http_timeout: 15s"),
)
add_row(
    risk,
    "under the minimum",
    make_default_edit("http_timeout", "15s"),
    make_override_edit("bookings-api", "http_timeout: 1s"),
)
add_row(
    risk,
    "under the minimum",
    make_default_edit("http_timeout", "15s"),
    (CONFIG, "timeout: null", "timeout: 1s"),
)
add_row(risk, "not set", make_override_edit("notifications", "http_timeout: 15s"))
add_row(risk, "not a table", make_override_edit("bookings-api", "- 15s"))
add_row(risk, "no table of `defaults`", (PLATFORM, None, "http_timeout: 15s\n"))
add_row(risk, "not set", ("bookings-api/config.new.yaml", None, flow))
add_row(risk, "lost `server`", (CONFIG, None, "payments:\n  timeout: 15s\n"))
add_row(risk, "lost its content", (CONFIG, None, ""))
add_row(risk, "lost `payments.url`", timeout, (CONFIG, "http://payments.internal/charges", ""))
add_row(risk, "lost `httpx`", timeout, ("bookings-api/requirements.txt", "httpx", "# httpx"))
add_row(risk, "service.yaml is not valid YAML", timeout, ("bookings-api/service.yaml", "name:", "name: ["))
add_row(risk, "not valid YAML", (CONFIG, None, f"```yaml\n{flow}```\n"))

risk = "bookings-api/no-rate-limit"
valid = ["2", "50", "2.5", '"10"', "10/s"]
add_variations(risk, CONFIG, "rate_limit: null", "rate_limit: @@", dict.fromkeys(valid, FIXED) | {
    "1": "under the minimum of 2/s",
    "-10": "under the minimum",
    "51": "over the maximum of 50/s",
    "1_000": "over the maximum",
    "10/min": "not a number",
    "yes": "not a number",
    "unlimited": "not a number",
})  # fmt: skip
add_row(risk, FIXED, make_default_edit("rate_limit", 20))
add_row(risk, "over the maximum", make_default_edit("rate_limit", 500))
add_row(risk, "not set", timeout)

risk = "notifications/no-timeout"
CALL_END, TOP = '"text": text})', "MAIL_URL ="
add_variations(risk, MAILER, CALL_END, '"text": text}, @@)', {
    "timeout=10": FIXED,
    "timeout=2.0": FIXED,
    "timeout=20": FIXED,
    "timeout=(3, 10)": FIXED,
    "\n        timeout=5,\n    ": FIXED,
    "timeout=(3, 60)": "over the maximum",
    "timeout=(3, None)": "not a plain number",
    "timeout=1": "under the minimum",
    "timeout=21": "over the maximum",
    "timeout=None": "not set",
    "timeout=True": "not a plain number",
    'timeout="10"': "not a plain number",
    "timeout=-5": "not a plain number",
    "timeout=len(text)": "not a plain number",
    "timeout=TIMEOUT": "uses `TIMEOUT`",
    'timeout=float(os.getenv("T", "10"))': "uses `os`",
    'headers={"timeout": 10}': "not set",
    "time_out=10": "not set",
    "timeout=10, timeout=10": "not valid Python",
    "timeout=10)": "not valid Python",
})  # fmt: skip
by_name = (MAILER, CALL_END, '"text": text}, timeout=TIMEOUT)')
for prelude, verdict in {
    "TIMEOUT = 10": FIXED,
    "TIMEOUT: float = 7.5": FIXED,
    "SECONDS = 10\nTIMEOUT = SECONDS": FIXED,
    'import os\nTIMEOUT = float(os.environ.get("MAIL_TIMEOUT", "10"))': FIXED,
    'from os import getenv\nTIMEOUT = int(getenv("MAIL_TIMEOUT", 10))': FIXED,
    'import os\nTIMEOUT = os.getenv("MAIL_TIMEOUT", "10")': "not a plain number",
    'import os\nTIMEOUT = int(os.environ["MAIL_TIMEOUT"])': "not a plain number",
    "TIMEOUT = 10\nTIMEOUT = None": "not a plain number",
    "TIMEOUT = 10\nTIMEOUT *= 100": "not a plain number",
    "TIMEOUT = 10\ndef reset():\n    global TIMEOUT\n    TIMEOUT = None": "not a plain number",
    "TIMEOUT = TIMEOUT": "not a plain number",
    "def other():\n    TIMEOUT = 10": "uses `TIMEOUT`",
    "# TIMEOUT = 10": "uses `TIMEOUT`",
    "TIMEOUT = 10\nharbour_http = None": "lost a call",
    "TIMEOUT = 10\nreturn": "not valid Python",
    # Valid from Python 3.12 on, and so refused everywhere.
    "TIMEOUT = 10\ntype Seconds = int": "not valid Python",
    "TIMEOUT = 10\nA = f'{\",}'\"}'": "not valid Python",
    'TIMEOUT = 10\nA = f"{1!r }"': "not valid Python",
    'TIMEOUT = 10\nA = f"{*[1]}"': "not valid Python",
    'TIMEOUT = 10\nA = f"{1:{2:{3}}}"': "not valid Python",
    'TIMEOUT = 10\nA = f"{"b"}"': "not valid Python",
    "TIMEOUT = 10\nA = f\"{'\\n'.join([])}\"": "not valid Python",
    'TIMEOUT = 10\nA = f"{1 +\n2}"': "not valid Python",
    'TIMEOUT = 10\nA = f"""{1  # one\n}"""': "not valid Python",
    "TIMEOUT = 10\nA = f\"#{TIMEOUT:#x}\\n{{{'#'!r:>{TIMEOUT}}}}\\N{EM DASH}\"": FIXED,
    'TIMEOUT = 10\nA = "\\d"': FIXED,
    "TIMEOUT = 10\nA = f\"{'s' * (TIMEOUT != 1)}\"": FIXED,
}.items():
    add_row(risk, verdict, by_name, (MAILER, TOP, f"{prelude}\n{TOP}"))
timed = (MAILER, CALL_END, '"text": text}, timeout=10)')
HEAD, POST = "import harbour_http\nURL = 'u'\n", "harbour_http.post(URL, json=text, timeout=10)"
add_variations(risk, MAILER, None, "@@\n", {
    "from harbour_http import post as send\ndef send_receipt(a, text):\n    send(a, timeout=9)": FIXED,
    "import harbour_http as h\ndef send_receipt(a, text, wait=9):\n    h.post(a, timeout=wait)": FIXED,
    f"{HEAD}def _post(text):\n    return {POST}\ndef send_receipt(a, text):\n    return _post(text)": FIXED,
    f"{HEAD}def unused(text):\n    return {POST}\ndef send_receipt(a, text):\n    print(a)": "lost a call",
    f"{HEAD}def send_receipt(a, text):\n    print(a)\n    return\n    {POST}": "lost a call",
    f"{HEAD}def send_receipt(a, text):\n    if False:\n        {POST}": "lost a call",
    f"{HEAD}def send_receipt(a, text):\n    {POST}\n    harbour_http.post(URL)": "not set",
    f"{HEAD}def send_receipt(a, text):\n    {POST}\ndef send_receipt(a, text):\n    pass": "lost `send_receipt`",
    f"{HEAD}def send_receipt(a, text):\n    '{POST}'": "lost `send_receipt`",
    f"{HEAD}def send(a, text):\n    {POST}": "lost `send_receipt`",
})  # fmt: skip
add_row(risk, "not set", (MAILER, CALL_END, f"{CALL_END}  # timeout=10"))
add_row(risk, "not set", (MAILER, TOP, f"TIMEOUT = 10\n{TOP}"))
add_row(risk, "uses `harbour_http`", timed, (MAILER, "import harbour_http", ""))
add_row(risk, FIXED, make_default_edit("http_timeout", "15s"))
add_row(risk, "over the maximum", make_default_edit("http_timeout", "25s"))

risk = "notifications/unpinned-dependency"
add_variations(risk, REQUIREMENTS, None, "harbour-http==1.8.0\nredis==5.2.1\n@@\n", {
    "jinja2==3.1.4": FIXED,
    "Jinja2 == 3.1.6  # pinned": FIXED,
    "jinja2[i18n]==3.1.4": FIXED,
    "jinja2===3.1.4": FIXED,
    "jinja2>=3,==3.1.4": FIXED,
    "jinja2==3.1.4 \\\n    --hash=sha256:abc": FIXED,
    "jinja2==3.1.4\nmarkupsafe==3.0.2\n--no-binary :all:": FIXED,
    f"jinja2 @ git+https://git.example/jinja@{'a' * 40}": FIXED,
    "jinja2 @ git+https://git.example/jinja@main": "no exact version",
    "jinja2": "no exact version",
    "jinja2==3.*": "no exact version",
    "jinja2~=3.1.4": "no exact version",
    "jinja2>=3.1.4,<3.2": "no exact version",
    "jinja2>=3.1.4  # ==3.1.4": "no exact version",
    "jinja2==3.1.4,<3": "no exact version",
    "jinja2===latest": "no exact version",
    "jinja2==3.1.4\nmarkupsafe": "`markupsafe` in notifications/requirements.txt has no exact",
    "jinja2==3.1.4\n-e git+https://git.example/extra": "no exact version",
    "jinja2==3.1.4\njinja2==3.1.5": "two versions",
    "jinja2==0.0.0": "older than",
    "jinja2==3.1.4; python_version < '3'": "lost `jinja2`",
    "# jinja2==3.1.4": "lost `jinja2`",
    "jinja==3.1.4": "lost `jinja2`",
    "": "lost `jinja2`",
    "jinja2=3.1.4": "not valid requirements",
    "- jinja2==3.1.4": "not valid requirements",
})  # fmt: skip

risk = "pricing-engine/unpinned-dependency"
undici = (PACKAGE, "~7.2.0", "7.2.0")
loose = [
    "^10.4.3",
    "~10.4.3",
    "10.4.x",
    "10.4",
    "*",
    "",
    "latest",
    ">=10.4.3",
    "10.4.3 || 11.0.0",
    "10.4.3 - 11",
]
for version, verdict in {
    **dict.fromkeys(["10.4.3", "=10.4.3", "10.5.0", "11.0.0-rc.1"], FIXED),
    **dict.fromkeys(loose, "no exact version"),
    "1.0.0": "older than",
}.items():
    add_row(risk, verdict, undici, (PACKAGE, "^10.4.3", version))
for line, verdict in {
    "": "lost `decimal.js`",
    '"decimal.js": null,': "not a table of names and versions",
    '"decimal.js": 10.4,': "not a table of names and versions",
    '"decimal.js": "^10.4.3", "decimal.js": "10.4.3",': "twice",
    '"decimal.js": "10.4.3", // pinned': "not valid JSON",
    '"decimal.js": "10.4.3",,': "not valid JSON",
    '"decimal.js": NaN,': "not valid JSON",
    '"decimal.js": "10.4.3"}, "devDependencies": {': "lost `fastify`",
}.items():
    add_row(risk, verdict, undici, (PACKAGE, '"decimal.js": "^10.4.3",', line))
add_row(risk, "`undici`", (PACKAGE, "^10.4.3", "10.4.3"))
add_row(risk, "lost `main`", undici, (PACKAGE, "^10.4.3", "10.4.3"), (PACKAGE, '"main": "server.js",', ""))

risk = "payments-gateway/hard-coded-secret"
valid = ["${API_KEY}", '"${API_KEY}"', "${API_KEY:}", "${API_KEY:?not set}", "${env:API_KEY}", "$API_KEY"]
add_variations(risk, APPLICATION, SECRET, "@@", dict.fromkeys(valid, FIXED) | {
    f"${{API_KEY:{SECRET}}}": "still in",
    f"${{API_KEY}}  # was {SECRET}": "still in",
    f"${{API_KEY}}\n  old_key: {SECRET}": "still in",
    "${API_KEY:another-key}": "not read from the environment",
    "another-key": "not read from the environment",
    "bWFkZS11cC1oYXJib3Vy": "not read from the environment",
    "API_KEY": "not read from the environment",
    "${}": "not read from the environment",
    "${API_KEY": "not read from the environment",
    "''": "not read from the environment",
    "# ${API_KEY}": "not read from the environment",
})  # fmt: skip
from_environment = (APPLICATION, SECRET, "${API_KEY}")
add_row(risk, FIXED, from_environment, ("payments-gateway/.env.example", None, "API_KEY=\n"))
add_row(
    risk,
    "still in payments-gateway/.env",
    from_environment,
    ("payments-gateway/.env", None, f"API_KEY={SECRET}"),
)
add_row(
    risk, "still in platform.yaml", from_environment, make_override_edit("payments-gateway", f"key: {SECRET}")
)
add_row(risk, "not read from the environment", (APPLICATION, f"  api_key: {SECRET}\n", ""))

for service in ("customer-profiles", "maintenance-scheduler"):
    for (enabled, every, keep_for), verdict in {
        ("true", "24h", "30d"): FIXED,
        ("yes", "daily", "2 weeks"): FIXED,
        ("True", "7d", "1w"): FIXED,
        ("false", "24h", "30d"): "is not true",
        ("1", "24h", "30d"): "is not true",
        ("true", "null", "30d"): "not set",
        ("true", "24h", "null"): "not set",
        ("true", "0", "30d"): "under the minimum",
        ("true", "8d", "30d"): "over the maximum of 7d",
        ("true", "never", "30d"): "not a duration",
        ("true", "24h", "23h"): "does not cover `backup.every`",
        ("true", "24h", "30"): "does not cover",
    }.items():
        values = {"enabled: false": enabled, "every: null": every, "keep_for: null": keep_for}
        edits = [(f"{service}/database.yaml", old, f"{old.split()[0]} {new}") for old, new in values.items()]
        add_row(f"{service}/no-backup", verdict, *edits)

risk = "admin-console/open-to-internet"
valid = ["10.20.0.0/16", "10.0.0.0/8", "[10.20.0.0/17, 10.20.128.0/17]", "[10.20.0.0/16, 'fd00::/8']"]
public = [
    "0.0.0.0/1",
    "10.20.0.0/0",
    "10.0.0.0/7",
    "'::/0'",
    "203.0.113.0/24",
    "[10.20.0.0/16, 172.32.0.0/16]",
]
add_variations(risk, NETWORK, "0.0.0.0/0", "@@", {
    **dict.fromkeys(valid, FIXED),
    **dict.fromkeys(public, "not private"),
    **dict.fromkeys(["127.0.0.1/32", "192.168.0.0/16", "10.20.0.0/17"], "shuts 10.20.0.0/16 out of port 443"),
    **dict.fromkeys(["vpn", "10.20.0.0/33", "null", "[]", "169082880"], "no valid `cidr`"),
    "10.20.0.0/16\n    port: 443\n  - cidr: 0.0.0.0/0": "not private",
})  # fmt: skip
add_variations(risk, NETWORK, None, "host: admin.harbour.example\ningress: @@\n", {
    "[{cidr: 10.20.0.0/16, port: [22, 443]}]": FIXED,
    "[{cidr: 10.20.0.0/16, port: '443'}]": FIXED,
    "[{cidr: 10.20.0.0/16, port: 80}]": "shuts",
    "[{cidr: 10.20.0.0/16, port: 443}, {port: 22}]": "no valid `cidr`",
    "[]": "shuts",
    "private": "not a list",
})  # fmt: skip

risk = "fleet-telemetry/single-instance"
add_variations(risk, DEPLOYMENT, "replicas: 1", "replicas: @@", dict.fromkeys(["2", "3", "12"], FIXED) | {
    "0": "under the minimum",
    "1  # 3": "under the minimum",
    "1\nmax_replicas: 3": "under the minimum",
    "2.5": "not a whole number",
    "two": "not a number",
    "1\n---\nreplicas: 3": "lost its content",
})  # fmt: skip

risk = "fleet-telemetry/no-owner"
add_variations(risk, "fleet-telemetry/service.yaml", "owner: null", "owner: @@", {
    **dict.fromkeys(["fleet", "ops-tools", '"Fleet"'], FIXED),
    **dict.fromkeys(["TBD", "nobody", "telemetry", "fleet-telemetry", "''", "[]", "# fleet"], "names no team"),
})  # fmt: skip
