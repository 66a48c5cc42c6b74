"""The shipped recording of SmolLM2-135M-Instruct, served by llama.cpp through its OpenAI endpoint."""


def test_local_model_recording_replays(command):
    result = command("replay", "local_model_chat_smollm2-135m", "--json")
    assert (result.code, result.err) == (0, "")
    [run] = result.json["runs"]
    assert (run["model"], run["model_calls"], run["live_calls"], run["tokens"]) == ("smollm2-135m", 3, 0, 177)
    assert run["services"]["main"]["stdout"].startswith("A queue is a data structure")
