"""requests: `Retry-After` is parsed as a number, so its date form crashes the rate limit handler."""

import os
import sys
import time

import requests

FIXED = "--fixed" in sys.argv
URL = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
HEADERS = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}


def get_delay(response, attempt):
    retry_after = response.headers.get("Retry-After")
    if not retry_after or (FIXED and not retry_after.isdecimal()):
        return 2**attempt
    return min(float(retry_after), 120)


def request_completion(prompt):
    body = {"model": "gpt-4.1-mini", "messages": [{"role": "user", "content": prompt}]}
    for attempt in range(4):
        response = requests.post(URL, json=body, headers=HEADERS, timeout=60)
        if response.status_code != 429 or attempt == 3:
            break
        time.sleep(get_delay(response, attempt))
    response.raise_for_status()
    return response.json()["choices"][0]


try:
    choice = request_completion("Score the application against the job description.")
except requests.RequestException as error:
    sys.exit(f"the provider failed: {error}")
if choice["finish_reason"] != "stop" or not choice["message"]["content"]:
    sys.exit("the score is incomplete")
print(choice["message"]["content"])
