"""CrewAI: two asynchronous tasks with a tool, then a task with a streaming model that combines them."""

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool


@tool("get_weather")
def get_weather(city: str) -> str:
    """Return the temperature in a city."""
    return f"{len(city)} degrees in {city}"


def create_lookup(city):
    agent = Agent(
        role=f"{city} forecaster",
        goal="Report the weather",
        backstory="A meteorologist.",
        llm=LLM(model="openai/gpt-4.1-mini"),
        tools=[get_weather],
    )
    return Task(
        description=f"How warm is {city}?", expected_output="A temperature", agent=agent, async_execution=True
    )


lookups = [create_lookup("Oslo"), create_lookup("Lisbon")]
editor = Agent(
    role="Editor",
    goal="Combine reports",
    backstory="A copy editor.",
    llm=LLM(model="openai/gpt-4.1-mini", stream=True),
)
summary = Task(description="Combine the reports.", expected_output="One line", agent=editor, context=lookups)
tasks = [*lookups, summary]
result = Crew(agents=[task.agent for task in tasks], tasks=tasks).kickoff()
print([output.raw for output in result.tasks_output])
