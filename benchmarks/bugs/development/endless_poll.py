"""A tool polls a job with no deadline, so a job that never reaches a terminal status blocks the agent."""

import os
import sys
import time

import requests

FIXED = "--fixed" in sys.argv
API_URL = os.environ["API_URL"]


def parse_document(name):
    headers = {"Idempotency-Key": f"parse-{name}"}
    response = requests.post(f"{API_URL}/jobs", json={"document": name}, headers=headers, timeout=30)
    response.raise_for_status()
    job_url = f"{API_URL}/jobs/{response.json()['id']}"
    deadline = time.monotonic() + 120
    while (job := requests.get(job_url, timeout=30).json())["status"] != "completed":
        if job["status"] == "failed":
            raise RuntimeError(f"parsing {name} failed")
        if FIXED and time.monotonic() > deadline:
            raise TimeoutError(f"parsing {name} exceeded 120 seconds")
        time.sleep(5)
    return job["entries"]


print(parse_document("contract.pdf"))
