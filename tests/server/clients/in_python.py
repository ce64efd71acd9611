"""The same conversations through OpenAI's client, LangChain or LiteLLM, with their defaults."""

import json
import sys

from pydantic import BaseModel

GIVEN = json.loads(sys.argv[1])
URL, MODEL, PICTURE, SCRIPTS = (GIVEN[name] for name in ("baseURL", "model", "picture", "scripts"))


class City(BaseModel):
    """A city, whose weather is wanted."""

    city: str


def user(content):
    return {"role": "user", "content": content}


def outcome(*values):
    return dict(zip(("text", "streamed", "parsed", "arguments", "answer"), values, strict=True))


HELLO = [user([{"type": "image_url", "image_url": {"url": PICTURE}}, {"type": "text", "text": SCRIPTS["hello"]}])]


def openai_chat(client, tools):
    completions = client.chat.completions
    text = completions.create(model=MODEL, messages=HELLO).choices[0].message.content
    with completions.stream(model=MODEL, messages=HELLO) as stream:
        streamed = "".join(event.delta for event in stream if event.type == "content.delta")
    city = completions.parse(model=MODEL, messages=[user(SCRIPTS["city"])], response_format=City).choices[0].message
    history = [user(SCRIPTS["city"]), city, user(SCRIPTS["call"])]
    with completions.stream(model=MODEL, messages=history, tools=tools) as stream:
        message = stream.get_final_completion().choices[0].message
    (call,) = message.tool_calls
    history += [message, {"role": "tool", "tool_call_id": call.id, "content": SCRIPTS["result"]}]
    answer = completions.parse(model=MODEL, messages=history, tools=tools).choices[0].message.content
    return outcome(text, streamed, dict(city.parsed), dict(call.function.parsed_arguments), answer)


def openai_responses(client, tools):
    hello = [user([{"type": "input_image", "image_url": PICTURE}, {"type": "input_text", "text": SCRIPTS["hello"]}])]
    text = client.responses.create(model=MODEL, input=hello).output_text
    with client.responses.stream(model=MODEL, input=hello) as stream:
        streamed = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
    city = client.responses.parse(model=MODEL, input=SCRIPTS["city"], text_format=City)
    history = [user(SCRIPTS["city"]), *city.output, user(SCRIPTS["call"])]
    with client.responses.stream(model=MODEL, input=history, tools=tools) as stream:
        output = stream.get_final_response().output
    history += [*output, {"type": "function_call_output", "call_id": output[-1].call_id, "output": SCRIPTS["result"]}]
    answer = client.responses.parse(model=MODEL, input=history, tools=tools).output_text
    return outcome(text, streamed, dict(city.output_parsed), dict(output[-1].parsed_arguments), answer)


def with_openai():
    import openai

    client, tools = openai.OpenAI(base_url=URL, api_key="unused"), [openai.pydantic_function_tool(City, name="weather")]
    return [openai_chat(client, tools), openai_responses(client, tools)]


def with_langchain():
    from langchain_core.messages import HumanMessage
    from langchain_core.messages.content import create_image_block, create_text_block
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    @tool
    def weather(city: str) -> str:
        """The weather in a city."""
        return SCRIPTS["result"]

    def converse(model):
        image = create_image_block(base64=PICTURE.partition(",")[2], mime_type="image/png")
        hello = [HumanMessage(content_blocks=[image, create_text_block(SCRIPTS["hello"])])]
        whole = model.invoke(hello)
        streamed = "".join(chunk.text for chunk in model.stream([*hello, whole, *hello]))
        city = model.with_structured_output(City).invoke(SCRIPTS["city"])
        first, *pieces = (equipped := model.bind_tools([weather])).stream(SCRIPTS["call"])
        (call,) = (message := sum(pieces, first)).tool_calls
        answer = equipped.invoke([SCRIPTS["call"], message, weather.invoke(call)]).text
        return outcome(whole.text, streamed, dict(city), call["args"], answer)

    choices = ({}, {"use_responses_api": True})
    return [converse(ChatOpenAI(base_url=URL, api_key="unused", model=MODEL, **choice)) for choice in choices]


def with_litellm():
    import litellm

    def converse(provider):
        def complete(messages, **options):
            return litellm.completion(f"{provider}/{MODEL}", messages, api_base=URL, api_key="unused", **options)

        text = complete(HELLO).choices[0].message.content
        streamed = "".join(chunk.choices[0].delta.content or "" for chunk in complete(HELLO, stream=True))
        city = complete([user(SCRIPTS["city"])], response_format=City).choices[0].message.content
        tools = [{"type": "function", "function": {"name": "weather", "parameters": City.model_json_schema()}}]
        message = complete(history := [user(SCRIPTS["call"])], tools=tools).choices[0].message
        (call,) = message.tool_calls
        history += [message, {"role": "tool", "tool_call_id": call.id, "name": "weather", "content": SCRIPTS["result"]}]
        answer = complete(history, tools=tools).choices[0].message.content
        return outcome(text, streamed, json.loads(city), json.loads(call.function.arguments), answer)

    return [converse("openai"), converse("hosted_vllm")]


print(json.dumps(globals()[f"with_{sys.argv[2]}"]()))
