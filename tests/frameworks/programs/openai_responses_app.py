"""The OpenAI Responses API: a tool loop, a stream, and requests from a thread pool."""

import json
from concurrent.futures import ThreadPoolExecutor

from openai import OpenAI

MODEL = "gpt-4.1-mini"
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "name": "get_weather", "parameters": PARAMETERS}]
client = OpenAI()


def ask_with_tools(question):
    items = [{"role": "user", "content": question}]
    while True:
        response = client.responses.create(model=MODEL, input=items, tools=TOOLS)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        items += response.output
        for call in calls:
            city = json.loads(call.arguments)["city"]
            output = f"{len(city)} degrees in {city}"
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": output})


with ThreadPoolExecutor() as pool:
    print(*pool.map(ask_with_tools, ["How warm is Oslo?", "How warm is Lisbon?"]), sep="\n")
with client.responses.stream(model=MODEL, input="How warm is Nairobi?") as stream:
    print([event.delta for event in stream if event.type == "response.output_text.delta"])
    print(stream.get_final_response().usage.total_tokens)
