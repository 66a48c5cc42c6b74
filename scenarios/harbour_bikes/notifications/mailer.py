import harbour_http  # a call with no timeout of its own gets the platform's http_timeout

MAIL_URL = "https://mail.example/send"


def send_receipt(address, text):
    # The provider can take 2 seconds, and the queue takes the job back after 20.
    reply = harbour_http.post(MAIL_URL, json={"to": address, "text": text})
    reply.raise_for_status()
    return reply.json()["id"]
