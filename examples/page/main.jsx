// A chat about pictures that runs in the page, with no server. In this folder:
//
//   inlaid export HuggingFaceTB/SmolVLM-256M-Instruct public/model
//   npm install "$(npm pack ../.. --silent)"
//   npx vite

import { useChat } from "@ai-sdk/react";
import { convertFileListToFileUIParts, DirectChatTransport, ToolLoopAgent } from "ai";
import { Model } from "inlaid";
import { inlaid } from "inlaid/ai-sdk";
import { Suspense, use } from "react";
import { createRoot } from "react-dom/client";

const loading = Model.fromPretrained("./model");
const agent = new ToolLoopAgent({ model: inlaid(loading, { maxImageTokens: 64, truncation: true }) });
const transport = new DirectChatTransport({ agent, onError: (error) => error.message });
const state = loading.then(
  (model) => `The model runs in this page, on ${model.device}.`,
  (error) => `The model did not load: ${error.message}`,
);

function State() {
  return use(state);
}

function Turn({ role, parts }) {
  const pictures = parts.filter((part) => part.type === "file");
  const text = parts.map((part) => (part.type === "text" ? part.text : "")).join("");
  return (
    <article className={role}>
      {pictures.map(({ url, filename }) => (
        <img key={filename} src={url} alt={filename} />
      ))}
      <p>{text || "…"}</p>
    </article>
  );
}

function Chat() {
  const { messages, setMessages, sendMessage, stop, status, error } = useChat({ transport });
  const busy = status === "submitted" || status === "streaming";

  async function submit(event) {
    event.preventDefault();
    if (busy) return;
    const form = event.currentTarget;
    const files = await convertFileListToFileUIParts(form.pictures.files);
    // Every call sends the whole chat, so a turn that failed would fail each later one too.
    const failed = messages.findLastIndex(({ role }) => role === "user");
    if (error) setMessages(messages.slice(0, failed));
    sendMessage({ text: form.question.value, files });
    form.reset();
  }

  return (
    <>
      <h1>Chat about a picture</h1>
      <p role="status">
        <Suspense fallback="Loading the model…">
          <State />
        </Suspense>
      </p>
      {messages.map((message) => (
        <Turn key={message.id} {...message} />
      ))}
      {error && <p role="alert">{error.message}</p>}
      <form onSubmit={submit}>
        <input name="pictures" type="file" accept="image/*" multiple aria-label="Pictures" />
        <input name="question" placeholder="What is in this picture?" aria-label="Question" required />
        {busy ? (
          <button key="stop" type="button" onClick={stop}>
            Stop
          </button>
        ) : (
          <button type="submit">Send</button>
        )}
      </form>
    </>
  );
}

createRoot(document.querySelector("main")).render(<Chat />);
